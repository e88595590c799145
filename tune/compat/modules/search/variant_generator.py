"""`ray.tune.search.variant_generator`."""

from tune.space.constructors import grid_search
