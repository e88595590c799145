"""`ray.tune.suggest.bohb`."""

from tune.search import TuneBOHB
