"""A trial's results and checkpoints, read from its journal, and the figures that Ray Tune keeps on them."""

from __future__ import annotations

import functools
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from tune.core.checkpoint import Checkpoint
from tune.core.result import ITERATION, Result
from tune.core.trial import Trial
from tune.space.values import flatten
from tune.storage.folder import ExperimentFolder
from tune.storage.reader import JournalReader

_NOT_METRICS = ("config", "pid", "timestamp")


def reader_of(experiment_path: str) -> JournalReader:
    """The journal as it is now. Scripts loop over trials, so it is read again only if it has changed."""
    status = os.stat(ExperimentFolder(experiment_path).journal)
    return _read(experiment_path, (status.st_size, status.st_mtime_ns))


@functools.lru_cache(maxsize=1)
def _read(experiment_path: str, version: object) -> JournalReader:
    return JournalReader(ExperimentFolder(experiment_path)).read_all()


def results_so_far(trial: Trial) -> list[Result]:
    """The results that this snapshot of a trial had, oldest first."""
    return reader_of(trial.experiment_path).results_of(trial)[: trial.progress.results]


def kept_checkpoints(trial: Trial) -> list[Checkpoint]:
    """The trial's own, oldest first."""
    points = reader_of(trial.experiment_path).state.checkpoints(trial.trial_id)
    return [point.under(trial.experiment_path) for point in points if not point.borrowed]


def metric_analysis(results: Iterable[Mapping[str, Any]]) -> dict[str, dict[str, float]]:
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
