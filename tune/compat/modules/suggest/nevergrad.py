"""`ray.tune.suggest.nevergrad`."""

from tune.search import NevergradSearch
