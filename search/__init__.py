"""Searchers choose the configs to try."""

from tune.core.searcher import NoSuggestion, SearchAlgorithm, Suggestion
from tune.search.basic_variant import BasicVariantGenerator
from tune.search.searcher import Searcher

__all__ = ["BasicVariantGenerator", "NoSuggestion", "SearchAlgorithm", "Searcher", "Suggestion"]
