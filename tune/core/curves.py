"""Compares two trials at the same step, since scores from different steps say little about each other."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tune.core.ranking import Objective
from tune.core.result import ITERATION, Result
from tune.core.trial import Trial

_MOST_CURVES = 16


class Curves:
    """Reads a trial's results only when a comparison needs them, and remembers the answers."""

    def __init__(self, results_of: Callable[[Trial], Sequence[Result]]) -> None:
        self._results_of = results_of
        self._curves: dict[object, dict[float, float]] = {}
        self._leads: dict[object, tuple[object, float]] = {}

    def lead(self, trial: Trial, other: Trial, objective: Objective) -> float:
        """How much lower its loss was than the other's at their last shared step. NaN if they share none."""
        step = exact_step(trial.progress.scored)
        other_step = exact_step(other.progress.scored)
        # Once one has passed the other's last step, its further results change nothing.
        question = (
            trial.attempt,
            other.trial_id,
            other.attempt,
            min(step, other_step),
            trial.progress.results if step <= other_step else None,
            other.progress.results if other_step <= step else None,
        )
        asked, lead = self._leads.get((trial.trial_id, objective), (None, math.nan))
        if asked != question:
            lead = self._lead(trial, step, self._curve(other, objective), objective)
            self._leads[trial.trial_id, objective] = question, lead
        return lead

    def _lead(self, trial: Trial, step: float, others: dict[float, float], objective: Objective) -> float:
        if step in others:
            return others[step] - objective.loss(trial.progress.latest)
        own = _losses_by_step(self._results_of(trial), objective)
        shared = max(own.keys() & others.keys(), default=None)
        return math.nan if shared is None else others[shared] - own[shared]

    def _curve(self, trial: Trial, objective: Objective) -> dict[float, float]:
        key = (trial.trial_id, trial.attempt, trial.progress.results, objective)
        if key not in self._curves:
            if len(self._curves) == _MOST_CURVES:
                del self._curves[next(iter(self._curves))]
            self._curves[key] = _losses_by_step(self._results_of(trial), objective)
        return self._curves[key]


def exact_step(result: Result) -> float:
    """Its `training_iteration`, which a trainable may count in its own way. 0 if that is no number."""
    step = result.get(ITERATION)
    return step if isinstance(step, (int, float)) and abs(step) < math.inf else 0


def _losses_by_step(results: Sequence[Result], objective: Objective) -> dict[float, float]:
    """For the results that have the metric and a step."""
    return {
        result[ITERATION]: objective.loss(result)
        for result in results
        if objective.value(result) is not None and result[ITERATION] == exact_step(result)
    }
