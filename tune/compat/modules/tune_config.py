"""`ray.tune.tune_config`."""

from tune.compat.configs import TuneConfig
