"""`run`, `Tuner`, `ResultGrid` and `Result`, with Ray Tune's rules for picking a trial or a checkpoint."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from tune.api import run as _run
from tune.compat import results, tuner
from tune.compat.launcher.analysis import ExperimentAnalysis
from tune.core.checkpoint import Checkpoint
from tune.core.ranking import parse_mode
from tune.core.result import lookup


class Result(results.Result):
    """One trial: its `config`, last `metrics`, latest `checkpoint`, `error` and `path`."""

    @cached_property
    def best_checkpoints(self) -> list[tuple[Checkpoint, dict[str, Any]]]:
        """The `num_to_keep` best, each with its metrics, the best last. Without a score, later is better.

        After `from_path` they are all that are there, oldest first.
        """
        if not isinstance(self._analysis, ExperimentAnalysis):
            return super().best_checkpoints
        return [(each, dict(each.metrics)) for each in self._analysis.best_checkpoints(self._trial)]

    def get_best_checkpoint(self, metric: str | None = None, mode: str | None = None) -> Checkpoint | None:
        """The first of `best_checkpoints` with the best score. It is an error if none has the metric."""
        if metric is None or mode is None:
            return super().get_best_checkpoint(metric, mode)
        scores = {each: lookup(metrics, metric) for each, metrics in self.best_checkpoints}
        if not (rivals := [each for each, score in scores.items() if score is not None]):
            raise results.NoResultError(
                f"None of the {len(scores)} checkpoints of {self._trial.trial_id} has the metric {metric!r}."
            )
        return (min if parse_mode(mode) == "min" else max)(rivals, key=scores.__getitem__)


class ResultGrid(results.ResultGrid):
    """A `Result` for each trial. The best has the best score, however it ended."""

    _result_class = Result


class Tuner(tuner.Tuner):
    """Describes a run, which `fit` carries out. Its results compare trials as Ray Tune does."""

    def _grid_of(self, analysis: Any) -> ResultGrid:
        return ResultGrid(_analysed(analysis, self._options))


def run(*arguments: Any, **options: Any) -> ExperimentAnalysis:
    """Takes what `tune.run` takes, and returns an analysis that compares trials as Ray Tune does."""
    return _analysed(_run(*arguments, **options), options)


def _analysed(analysis: Any, options: dict[str, Any]) -> ExperimentAnalysis:
    single = {name: value for name, value in options.items() if isinstance(value, str)}
    return ExperimentAnalysis(analysis.view, single.get("metric"), single.get("mode"))
