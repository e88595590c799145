"""`ray.tune.sample`."""

from tune.compat.utils import function
from tune.search.sample import *  # type: ignore[import-not-found]
