"""`ray.air.config`."""

from tune.compat.configs import CheckpointConfig, FailureConfig, RunConfig, SyncConfig
from tune.compat.lacking import lacking_names

__getattr__ = lacking_names(__name__)
