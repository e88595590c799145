"""`ray.tune.trial`."""

from tune.core.trial import Trial
