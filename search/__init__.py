"""Searchers choose the configs to try. Those with a model load on first use, as they need SciPy."""

from typing import TYPE_CHECKING

from tune.core.searcher import NoSuggestion, SearchAlgorithm, Suggestion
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

    def __dir__() -> list[str]:
        return list(__all__)

    def __getattr__(name: str) -> object:
        import importlib

        from tune.search._registry import SEARCHERS

        for module, _, attribute in (place.partition(":") for place in SEARCHERS.values()):
            if attribute == name:
                return getattr(importlib.import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
