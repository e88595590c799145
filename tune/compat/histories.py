"""What Ray Tune keeps on a trial, read from the journal: its results and its searched values."""

from __future__ import annotations

import functools
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from tune.core.result import ITERATION, lookup
from tune.core.state import ExperimentState
from tune.core.trial import Trial
from tune.space.paths import path_name
from tune.space.tree import domains_in
from tune.space.values import flatten, label
from tune.storage.folder import ExperimentFolder
from tune.storage.reader import JournalReader, first_run

_NOT_METRICS = ("config", "pid", "timestamp")


def trainable_name(trial: Trial) -> str:
    """The name of the function or class that the experiment began with."""
    return str(_first_run(trial).settings["trainable"])


def evaluated_params(trial: Trial) -> dict[str, Any]:
    """The trial's values of the parameters that are searched, as `a/b`."""
    searched = (path_name(path) for path, _ in domains_in(_first_run(trial).space))
    return {name: lookup(trial.config, name) for name in searched}


def experiment_tag(trial: Trial) -> str:
    """Its number and its searched values, such as `3_lr=0.01`."""
    values = ",".join(
        f"{name}={f'{value:.4g}' if isinstance(value, float) else label(value)}"
        for name, value in sorted(evaluated_params(trial).items())
    )
    return f"{trial.number}_{values}" if values else str(trial.number)


def _first_run(trial: Trial) -> Any:
    return first_run(ExperimentFolder(trial.experiment_path))


def metric_analysis(trial: Trial) -> dict[str, dict[str, float]]:
    """`figures_of` the results that this snapshot of a trial had."""
    status = os.stat(ExperimentFolder(trial.experiment_path).journal)
    state = _state_of(trial.experiment_path, (status.st_size, status.st_mtime_ns))
    return figures_of(state.results_of(trial)[: trial.progress.results])


@functools.lru_cache(maxsize=1)
def _state_of(experiment_path: str, version: object) -> ExperimentState:
    """Scripts loop over trials, so the journal is read again only if it has changed."""
    return JournalReader(ExperimentFolder(experiment_path)).read_all().state


def figures_of(results: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
    """For each number that was reported, its `min`, `max`, `avg`, `last`, `last-5-avg` and `last-10-avg`."""
    curves: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    for count, result in enumerate(results, 1):
        step = result[ITERATION] if isinstance(result[ITERATION], int | float) else count
        metrics = flatten({key: value for key, value in result.items() if key not in _NOT_METRICS})
        for key, value in metrics.items():
            if isinstance(value, int | float):
                curves[key].append((step or 1, value))
    return {key: _figures(curve) for key, curve in curves.items()}


def _figures(curve: list[tuple[float, float]]) -> dict[str, float]:
    """Ray's extremes start anew after a NaN, and its mean weighs by step, even if steps lack the metric."""
    values = [value for _, value in curve]
    lowest = highest = mean = values[0]
    for step, value in curve[1:]:
        lowest = lowest if lowest < value else value
        highest = highest if highest > value else value
        mean = (mean * (step - 1) + value) / step
    recent = {f"last-{count}-avg": sum(values[-count:]) / len(values[-count:]) for count in (5, 10)}
    return {"min": lowest, "max": highest, "avg": mean, "last": values[-1], **recent}
