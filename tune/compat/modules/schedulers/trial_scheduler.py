"""`ray.tune.schedulers.trial_scheduler`."""

from tune.schedulers import FIFOScheduler, TrialScheduler
