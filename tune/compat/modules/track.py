"""`ray.tune.track`."""

from tune.compat.session import get_trial_dir as trial_dir
from tune.compat.session import get_trial_id as trial_id
from tune.worker.session import report as log
