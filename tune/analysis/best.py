"""Which trial is best and which checkpoint goes with it, or why there is none."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from tune.core.errors import did_you_mean
from tune.core.ranking import Objective
from tune.core.result import ITERATION, Result, reported_values
from tune.core.standings import standings
from tune.core.state import ExperimentState
from tune.core.trial import SavedPoint, Trial


class Best(NamedTuple):
    trial: Trial | None
    why_none: str = ""


def best_by_score(state: ExperimentState, scored: list[Trial], objective: Objective) -> Best:
    """`scored` are the state's trials, each with the result that it is judged by as its score."""
    constraints = state.run.constraints if state.run else []
    ranked = standings(scored, objective, constraints)
    if ranked and ranked[0].can_win:
        return Best(state[ranked[0].trials[0].trial_id])
    if any(entry.loss < math.inf for entry in ranked):
        return Best(None, f"No trial meets the constraints: {', '.join(map(str, constraints))}.")
    return Best(None, no_number_for(objective.metric, scored))


def no_number_for(metric: str, trials: Iterable[Trial]) -> str:
    keys = {key for trial in trials for key in reported_values(trial.last_result)}
    return f"No trial has a number for {metric!r}." + ("" if metric in keys else did_you_mean(metric, keys))


def own_checkpoints(state: ExperimentState, trial: Trial) -> list[SavedPoint]:
    """Oldest first, without those taken from a donor."""
    return [point for point in state.checkpoints(trial.trial_id) if not point.borrowed]


def nearest_checkpoint(state: ExperimentState, trial: Trial, result: Result) -> SavedPoint | None:
    """The result's own if that is kept. A clone may pass a step twice, so time breaks ties."""
    return min(
        reversed(own_checkpoints(state, trial)),
        key=lambda point: [_gap(point.metrics[key], result[key]) for key in (ITERATION, "timestamp")],
        default=None,
    )


def _gap(first: object, second: object) -> float:
    """A trainable may count its steps in its own way, and not even with numbers."""
    return abs(first - second) if isinstance(first, int | float) and isinstance(second, int | float) else 0


def best_scored_checkpoint(
    state: ExperimentState, points: Iterable[SavedPoint], objective: Objective
) -> SavedPoint | None:
    """Of those that have a score and meet the constraints. Of equals, the first."""
    constraints = state.run.constraints if state.run else []
    eligible = (
        point
        for point in points
        if objective.loss(point.metrics) < math.inf
        and not any(bound.violation(point.metrics) for bound in constraints)
    )
    return min(eligible, key=lambda point: objective.loss(point.metrics), default=None)
