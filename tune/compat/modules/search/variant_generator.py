"""`ray.tune.search.variant_generator`."""

from tune.compat.lacking import lacking_names
from tune.space.constructors import grid_search

__getattr__ = lacking_names(__name__)
