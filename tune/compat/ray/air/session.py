"""`ray.air.session`."""

from tune.compat.lacking import lacking_names
from tune.compat.session import (
    get_experiment_name,
    get_trial_dir,
    get_trial_id,
    get_trial_name,
    get_trial_resources,
)
from tune.worker.session import get_checkpoint, get_context, report

__getattr__ = lacking_names(__name__)
