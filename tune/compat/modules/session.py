"""`ray.tune.session`."""

from tune.compat.session import (
    checkpoint_dir,
    get_trial_dir,
    get_trial_id,
    get_trial_name,
    get_trial_resources,
    is_session_enabled,
    make_checkpoint_dir,
    save_checkpoint,
)
from tune.worker.session import get_checkpoint, get_context, report
