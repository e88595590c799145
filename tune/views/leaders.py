"""Trials as rows of a table, best first, for the report and for notebooks."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tune.core.pareto import pareto_front
from tune.core.result import ITERATION, reported_values
from tune.core.standings import Leaderboard
from tune.core.state import ExperimentState
from tune.core.trial import Trial
from tune.space.values import flatten
from tune.views.overview import is_searched, searched_names, status_and_role


def best_first(state: ExperimentState, best: Trial | None) -> list[Trial]:
    """`best` or the Pareto front, the rest of the search by its first metric, then the fresh runs."""
    first = [] if best is None else [best]
    if state.run is not None and state.objectives:
        if len(state.objectives) > 1:
            front = pareto_front(state)
            first += [row[0].trials[0] for row in front]
        ranked = Leaderboard.of(state).standings()
        first += [trial for entry in ranked for trial in entry.trials]
    return list(dict.fromkeys([*first, *state.trials]))


def searched_values(state: ExperimentState, trial: Trial) -> dict[str, Any]:
    """The config, flat, without its constants."""
    names = searched_names(state.run)
    return {key: value for key, value in flatten(trial.config).items() if is_searched(key, names)}


def trial_table(
    state: ExperimentState, trials: Sequence[Trial], *, most_parameters: int, most_other_metrics: int
) -> tuple[list[str], list[list[Any]]]:
    """The columns' titles, and a row for each trial."""
    configs = [flatten(trial.config) for trial in trials]
    results = [reported_values({**trial.last_result, **trial.progress.scored}) for trial in trials]
    names, metrics = searched_names(state.run), [objective.metric for objective in state.objectives]
    others = [key for key in dict.fromkeys(itertools.chain(*results)) if key not in metrics]
    others = others[:most_other_metrics]
    parameters = [key for key in dict.fromkeys(itertools.chain(*configs)) if is_searched(key, names)]
    parameters = parameters[:most_parameters]
    rows = [
        [
            trial.name,
            status_and_role(trial),
            *map(trial.progress.scored.get, metrics),
            trial.last_result.get(ITERATION),
            *map(config.get, parameters),
            *map(result.get, others),
            trial.progress.seconds,
        ]
        for trial, config, result in zip(trials, configs, results, strict=True)
    ]
    return ["trial", "status", *metrics, "steps", *parameters, *others, "seconds"], rows
