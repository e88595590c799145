"""`ray.tune.suggest.optuna`."""

from tune.search import OptunaSearch
