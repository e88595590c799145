"""`ray.tune.suggest.skopt`."""

from tune.search import SkOptSearch
