"""`ray.tune.search.search_algorithm`."""

from tune.search import SearchAlgorithm
