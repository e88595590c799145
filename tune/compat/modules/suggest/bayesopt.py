"""`ray.tune.suggest.bayesopt`."""

from tune.search import BayesOptSearch
