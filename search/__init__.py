"""Searchers choose the configs to try. Those with a model load on first use, as they need SciPy."""

from typing import TYPE_CHECKING

from tune.core.older import OLDER_MODULES, lazy_names
from tune.core.searcher import NoSuggestion, SearchAlgorithm, Suggestion
from tune.search._registry import SEARCHERS
from tune.search.basic_variant import BasicVariantGenerator
from tune.search.concurrency_limiter import ConcurrencyLimiter
from tune.search.searcher import Searcher

__all__ = [
    "AutoSearch",
    "BasicVariantGenerator",
    "BayesOptSearch",
    "ConcurrencyLimiter",
    "GPSearch",
    "HyperOptSearch",
    "NevergradSearch",
    "NoSuggestion",
    "OptunaSearch",
    "SearchAlgorithm",
    "Searcher",
    "SkOptSearch",
    "Suggestion",
    "TPESearch",
    "TuneBOHB",
]

if TYPE_CHECKING:
    from tune.search.auto import AutoSearch
    from tune.search.bayesopt import BayesOptSearch
    from tune.search.bohb import TuneBOHB
    from tune.search.gp import GPSearch
    from tune.search.hyperopt import HyperOptSearch
    from tune.search.nevergrad import NevergradSearch
    from tune.search.optuna import OptunaSearch
    from tune.search.skopt import SkOptSearch
    from tune.search.tpe import TPESearch
else:
    __getattr__ = lazy_names(
        __name__,
        {
            **{place.partition(":")[2]: place for place in SEARCHERS.values()},
            # Ray Tune's other names.
            "Repeater": "tune.compat.lacking:Repeater",
            "create_searcher": "tune.compat.keywords:create_searcher",
            "grid_search": "tune.space.constructors:grid_search",
        },
    )

__path__.append(f"{OLDER_MODULES}/search")


def __dir__() -> list[str]:
    return list(__all__)
