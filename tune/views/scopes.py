"""Which of a trial's results stands for it."""

from __future__ import annotations

import math

from msgspec.structs import replace

from tune.core.errors import ConfigError, did_you_mean
from tune.core.ranking import Objective
from tune.core.result import Result, updated
from tune.core.state import ExperimentState
from tune.core.trial import Trial

_AVERAGED = {"avg": 0, "last-5-avg": 5, "last-10-avg": 10}
_SCOPES = ("last", "all", *_AVERAGED)


def result_in_scope(state: ExperimentState, trial: Trial, objective: Objective, scope: str) -> Result:
    """Empty if the trial never reported the metric."""
    if scope == "last" and objective.value(trial.last_result) is not None:
        return trial.last_result
    if scope == "last" and objective.metric in [goal.metric for goal in state.objectives[:1]]:
        return trial.progress.scored
    results = [result for result in state.results_of(trial) if objective.value(result) is not None]
    if scope == "all" or not results:
        return min(results, key=objective.loss, default=Result())
    if scope == "last":
        return results[-1]
    values = [result[objective.metric] for result in results[-_AVERAGED[scope] :]]
    return Result({**results[-1], objective.metric: sum(values) / len(values)})


def scored_in_scope(state: ExperimentState, objective: Objective, scope: str) -> list[Trial]:
    """The trials, each with that result as its score."""
    if scope not in _SCOPES:
        raise ConfigError(f"There is no scope {scope!r}.{did_you_mean(scope, _SCOPES)}")
    return [_scored(state, trial, objective, scope) for trial in state.trials]


def _scored(state: ExperimentState, trial: Trial, objective: Objective, scope: str) -> Trial:
    result = result_in_scope(state, trial, objective, scope)
    goals = state.objectives if objective in state.objectives else [objective]
    if any(
        goal.value(trial.progress.latest) is not None and goal.loss(trial.progress.latest) == math.inf
        for goal in goals
    ):
        result = Result({**result, objective.metric: math.nan})  # It diverged, however well it had done.
    latest = Result(updated(trial.progress.latest, result)) if scope == "all" else trial.progress.latest
    return replace(
        trial,
        progress=replace(trial.progress, scored=result, latest=latest),
        earlier=trial.earlier and _scored(state, trial.earlier, objective, scope),
    )
