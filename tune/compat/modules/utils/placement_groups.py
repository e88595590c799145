"""`ray.tune.utils.placement_groups`."""

from tune.compat.resources import PlacementGroupFactory
