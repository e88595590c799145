"""`ray.tune.async_hyperband`."""

from tune.schedulers import AsyncHyperBandScheduler
