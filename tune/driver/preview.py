"""What an experiment would try, worked out without its trainable or a machine."""

from __future__ import annotations

import copy
import itertools
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tune.core.errors import about
from tune.core.events import TrialCreated
from tune.core.policy import RunContext
from tune.core.searcher import Suggestion
from tune.driver.planning import make_plan
from tune.search.basic_variant import BasicVariantGenerator
from tune.space.space import Space
from tune.space.tree import domains_in, holds_domain
from tune.space.values import merged
from tune.spec.baseline import baseline_in
from tune.spec.options import ExperimentSpec
from tune.spec.samples import UNTIL_THE_BUDGET_ENDS, num_samples_for
from tune.spec.space_checks import unsearched_notice
from tune.specfile.values import NotLoaded


@dataclass(frozen=True)
class Preview:
    """How many trials an experiment would have, and the configs of the first."""

    trials: int | None
    """None if only a budget ends it."""
    space: dict[str, Any]
    """The config, with any ranges of the searcher's."""
    configs: list[dict[str, Any]]
    is_exact: bool
    """False if the searcher will choose by results, so that these are only draws from its space."""
    baseline_trials: int = 0
    """How many of the first configs are the baseline's."""


def preview(given: Mapping[str, Any], most: int) -> Preview:
    """Refuses options that do not go together, as far as that shows without loading anything."""
    missing = {name for name, value in given.items() if isinstance(value, NotLoaded)}
    left_out = {*missing, "executor", "callbacks", "restore"}
    if "search_alg" in missing:
        left_out.add("warm_start")
    spec = ExperimentSpec.from_options(None, {name: given[name] for name in given if name not in left_out})
    seed = spec.seed or 0
    repeats = spec.seeds_per_config
    # Neither a searcher nor a function that is not loaded can be asked whether it has more to try.
    functions = [getattr(domain, "function", None) for _, domain in domains_in(spec.config)]
    has_unknowns = "search_alg" in missing or any(isinstance(each, NotLoaded) for each in functions)
    if spec.num_samples is None and spec.time_budget_s and has_unknowns:
        num_samples = 1 if spec.scheduler._needs_all_trials else UNTIL_THE_BUDGET_ENDS
    else:
        num_samples = num_samples_for(spec, (), lambda _: None)
    samples = None if num_samples == UNTIL_THE_BUDGET_ENDS else num_samples
    searcher = copy.deepcopy(spec.search_alg)
    is_exact = "search_alg" not in missing and isinstance(searcher, BasicVariantGenerator)
    planned = samples and samples * repeats
    space = merged(spec.config, _own_ranges(given["search_alg"] if "search_alg" in missing else searcher))
    baseline = None
    if spec.baseline is not None:
        with about("baseline"):
            baseline = baseline_in(space, spec.baseline, is_open=True).config
    if missing & {"scheduler", "search_alg"}:  # Nobody knows which parameters they would add.
        spec = spec.changed(baseline=None)
    # A policy that is not loaded may be the one that names the metric.
    if spec.metric or not missing & {"scheduler", "search_alg"}:
        plan, _ = make_plan(spec.changed(seed=seed, num_samples=num_samples), lambda _: None)
        planned = planned if "search_alg" in missing else plan.planned
    lister = searcher if is_exact and isinstance(searcher, BasicVariantGenerator) else BasicVariantGenerator()
    lister.setup(RunContext(space=Space(space), seed=seed, num_samples=samples, baseline=baseline))
    if is_exact:
        planned = (count := lister.planned_trials()) and count * repeats
        is_repeated = planned != repeats and not missing and not spec.scheduler._needs_all_trials
        if is_repeated and not lister.points_to_evaluate and (notice := unsearched_notice(space)):
            warnings.warn(notice, stacklevel=1)
    first = [] if baseline is None else [Suggestion(baseline)]
    for each in first:
        lister.observe(TrialCreated(0, "baseline", each.config, seed, 0, {}, is_baseline=True), None)
    proposals = itertools.chain(first, map(lister.propose, range(most)))
    configs = (each.config for each in proposals if isinstance(each, Suggestion) for _ in range(repeats))
    shown = list(itertools.islice(configs, min(most, planned or most)))
    return Preview(planned, space, shown, is_exact, len(first) * repeats)


def _own_ranges(searcher: object) -> dict[str, Any]:
    """None of a space in a library's own form, which only that library can read."""
    space = getattr(searcher, "space", None)
    return space if isinstance(space, dict) and holds_domain(space) else {}
