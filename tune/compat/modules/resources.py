"""`ray.tune.resources`."""

from tune.compat.resources import PlacementGroupFactory, Resources
