"""`ray.air.result`."""

from tune.compat.results import Result
