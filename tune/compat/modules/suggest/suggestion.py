"""`ray.tune.suggest.suggestion`."""

from tune.search import ConcurrencyLimiter, Searcher
