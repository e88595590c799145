"""`ray.tune.experiment.trial`."""

from tune.core.trial import Trial
