"""`run` and `Tuner`, whose results follow Ray Tune's rules."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tune import api
from tune.analysis import experiment
from tune.compat import tuner
from tune.compat.launcher.analysis import ExperimentAnalysis
from tune.compat.launcher.results import ResultGrid


def run(run_or_experiment: Any = None, **options: Any) -> ExperimentAnalysis:
    """Takes what `tune.run` takes, and returns an analysis that compares trials as Ray Tune does."""
    return _analysed(api.run(options.pop("trainable", run_or_experiment), **options), options)


class Tuner(tuner.Tuner):
    """Describes a run, which `fit` carries out. Its results compare trials as Ray Tune does."""

    def _grid_of(self, analysis: experiment.ExperimentAnalysis) -> ResultGrid:
        return ResultGrid(_analysed(analysis, self._options))


def _analysed(analysis: experiment.ExperimentAnalysis, options: Mapping[str, Any]) -> ExperimentAnalysis:
    metric, mode = (
        value if isinstance(value, str) else None for value in map(options.get, ("metric", "mode"))
    )
    return ExperimentAnalysis(analysis, metric, mode)
