"""`ray.tune.experiment.experiment`."""

from tune.api import Experiment
