"""`ray.tune.tuner`."""

from tune.compat.configs import TuneConfig
from tune.compat.tuner import Tuner
