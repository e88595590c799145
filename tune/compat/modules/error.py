"""`ray.tune.error`."""

from tune.core.errors import TuneError
