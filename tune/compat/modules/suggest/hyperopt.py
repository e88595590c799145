"""`ray.tune.suggest.hyperopt`."""

from tune.search import HyperOptSearch
