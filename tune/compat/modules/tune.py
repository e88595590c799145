"""`ray.tune.tune`."""

from tune.api import run, run_experiments
