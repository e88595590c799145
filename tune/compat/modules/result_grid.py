"""`ray.tune.result_grid`."""

from tune.compat.results import ResultGrid
