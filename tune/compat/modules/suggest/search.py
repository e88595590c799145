"""`ray.tune.suggest.search`."""

from tune.search import SearchAlgorithm
