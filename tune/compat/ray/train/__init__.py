"""`ray.train`."""

from tune.compat.configs import CheckpointConfig, FailureConfig, RunConfig, SyncConfig
from tune.compat.lacking import add_lacking_modules, lacking_names
from tune.core.checkpoint import Checkpoint
from tune.worker.session import get_checkpoint, get_context, report

__getattr__ = lacking_names(__name__, Result="tune.compat.results:Result")
add_lacking_modules(__name__)
