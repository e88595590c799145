"""`ray.tune.callback`."""

from tune.loggers.callbacks import Callback
