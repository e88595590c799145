"""`ray.tune.suggest`, the older name of `ray.tune.search`."""

from tune.compat.lacking import lacking_names
from tune.core.older import OLDER_MODULES
from tune.search import (
    BasicVariantGenerator,
    BayesOptSearch,
    ConcurrencyLimiter,
    HyperOptSearch,
    SearchAlgorithm,
    Searcher,
)

__getattr__ = lacking_names(__name__)
__path__.append(f"{OLDER_MODULES}/search")
