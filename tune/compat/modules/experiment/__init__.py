"""`ray.tune.experiment`."""

from tune.api import Experiment
from tune.core.trial import Trial
