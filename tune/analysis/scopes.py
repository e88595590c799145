"""Which of a trial's results stands for it."""

from __future__ import annotations

from msgspec.structs import replace

from tune.core.errors import ConfigError, did_you_mean
from tune.core.events import Reported
from tune.core.ranking import Objective
from tune.core.result import Result
from tune.core.trial import Trial
from tune.storage.reader import JournalReader

_AVERAGED = {"avg": 0, "last-5-avg": 5, "last-10-avg": 10}
_SCOPES = ("last", "all", *_AVERAGED)


def results_of(reader: JournalReader, trial: Trial) -> list[Result]:
    history = reader.history(trial.trial_id)
    results = [then.last_result for event, then in history if isinstance(event, Reported)]
    return [*results[:-1], trial.last_result] if results else []


def result_in_scope(reader: JournalReader, trial: Trial, objective: Objective, scope: str = "last") -> Result:
    """Empty if the trial never reported the metric."""
    if scope == "last" and objective.value(trial.last_result) is not None:
        return trial.last_result
    if scope == "last" and objective.metric in [goal.metric for goal in reader.state.objectives[:1]]:
        return trial.progress.scored
    results = [result for result in results_of(reader, trial) if objective.value(result) is not None]
    if scope == "all" or not results:
        return min(results, key=objective.loss, default=Result())
    if scope == "last":
        return results[-1]
    values = [result[objective.metric] for result in results[-_AVERAGED[scope] :]]
    return Result({**results[-1], objective.metric: sum(values) / len(values)})


def scored_in_scope(reader: JournalReader, objective: Objective, scope: str = "last") -> list[Trial]:
    """The trials, each with that result as its score."""
    if scope not in _SCOPES:
        raise ConfigError(f"There is no scope {scope!r}.{did_you_mean(scope, _SCOPES)}")
    return [
        trial
        if (result := result_in_scope(reader, trial, objective, scope)) is trial.progress.scored
        else replace(trial, progress=replace(trial.progress, scored=result))
        for trial in reader.state.trials
    ]
