"""`ray.air`."""

from tune.compat.configs import CheckpointConfig, FailureConfig, RunConfig, SyncConfig
from tune.compat.lacking import lacking_names
from tune.compat.results import Result
from tune.core.checkpoint import Checkpoint

__getattr__ = lacking_names(__name__)
