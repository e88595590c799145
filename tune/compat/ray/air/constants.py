"""`ray.air.constants`."""

from tune.compat.result_keys import *
