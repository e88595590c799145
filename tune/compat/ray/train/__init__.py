"""`ray.train`."""

from tune.compat.configs import CheckpointConfig, FailureConfig, RunConfig, SyncConfig
from tune.compat.lacking import lacking_names
from tune.core.checkpoint import Checkpoint
from tune.worker.session import get_checkpoint, get_context, report

__getattr__ = lacking_names(__name__, Result="tune.compat.results:Result")
