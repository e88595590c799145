"""`ray.tune.execution.placement_groups`."""

from tune.compat.resources import PlacementGroupFactory
