"""`ray.tune.sample`."""

from tune.compat.lacking import lacking_names
from tune.search.sample import *  # type: ignore[import-not-found]

__getattr__ = lacking_names(__name__)
