"""What `Tuner.fit` returns: views of an `ExperimentAnalysis`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

from tune.analysis.experiment import ExperimentAnalysis
from tune.compat.analysis_attributes import kept_checkpoints
from tune.compat.notices import warn_of_no_effect
from tune.core.checkpoint import Checkpoint
from tune.core.errors import ConfigError, TuneError
from tune.core.result import reported_values
from tune.core.trial import Status, Trial

if TYPE_CHECKING:
    import pandas

__all__ = ["Result", "ResultGrid"]


class Result:
    """One trial: its `config`, last `metrics`, latest `checkpoint`, `error` and `path`."""

    def __init__(self, analysis: ExperimentAnalysis, trial: Trial) -> None:
        self._analysis, self._trial = analysis, trial
        self.config: dict[str, Any] = trial.config
        self.metrics: dict[str, Any] = trial.last_result
        self.checkpoint: Checkpoint | None = trial.checkpoint
        self.error: Exception | None = TuneError(trial.error) if trial.status is Status.ERROR else None
        self.path: str = trial.path

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Result:
        """The result in a trial's folder."""
        folder = os.path.abspath(os.path.expanduser(path))
        for result in ResultGrid(ExperimentAnalysis(os.path.dirname(folder))):
            if result.path == folder:
                return result
        raise ConfigError(f"{folder} is not the folder of one of its experiment's trials.")

    @property
    def log_dir(self) -> Path:
        return Path(self.path)

    @property
    def metrics_dataframe(self) -> pandas.DataFrame:
        """A row for each result."""
        return self._analysis.trial_dataframes[self._trial.trial_id]

    @property
    def best_checkpoints(self) -> list[tuple[Checkpoint, dict[str, Any]]]:
        """Those that are kept, oldest first, each with its metrics."""
        return [(each, dict(each.metrics)) for each in kept_checkpoints(self._analysis, self._trial)]

    def get_best_checkpoint(self, metric: str | None = None, mode: str | None = None) -> Checkpoint | None:
        return self._analysis.get_best_checkpoint(self._trial, metric, mode)

    def __repr__(self) -> str:
        error = f", error={str(self.error).splitlines()[-1]!r}" if self.error else ""
        metrics = reported_values(self.metrics)
        return f"Result(metrics={metrics}, path={self.path!r}, checkpoint={self.checkpoint}{error})"


class ResultGrid(Sequence[Result]):
    """A `Result` for each trial, in the order in which they were created."""

    def __init__(self, experiment_analysis: ExperimentAnalysis) -> None:
        # Scripts reach for this attribute by Ray's name for it.
        self._experiment_analysis = experiment_analysis
        self._results = [Result(experiment_analysis, trial) for trial in experiment_analysis.trials]

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Result]: ...
    def __getitem__(self, index: int | slice) -> Result | Sequence[Result]:
        return self._results[index]

    def __len__(self) -> int:
        return len(self._results)

    @property
    def experiment_path(self) -> str:
        return self._experiment_analysis.experiment_path

    @property
    def errors(self) -> list[Exception]:
        return [result.error for result in self._results if result.error]

    @property
    def num_errors(self) -> int:
        return len(self.errors)

    @property
    def num_terminated(self) -> int:
        return sum(trial.status is Status.TERMINATED for trial in self._experiment_analysis.trials)

    def get_best_result(
        self,
        metric: str | None = None,
        mode: str | None = None,
        scope: str = "last",
        filter_nan_and_inf: bool = True,
    ) -> Result:
        if not filter_nan_and_inf:
            warn_of_no_effect("get_best_result", "filter_nan_and_inf", "NaN always ranks last")
        if len(self) == 1 and not (metric or self._experiment_analysis.default_metric):
            return self[0]
        if (trial := self._experiment_analysis.get_best_trial(metric, mode, scope)) is None:
            raise TuneError(
                f"None of the {len(self)} trials has a score for "
                f"{metric or self._experiment_analysis.default_metric!r}, and {self.num_errors} failed. "
                "Check the metric's name, and see .errors."
            )
        return self[trial.number]

    def get_dataframe(
        self, filter_metric: str | None = None, filter_mode: str | None = None
    ) -> pandas.DataFrame:
        """A row for each trial: its last result or, given a metric or a mode, its best one."""
        return self._experiment_analysis.dataframe(filter_metric, filter_mode)

    def __repr__(self) -> str:
        return f"ResultGrid({self.experiment_path!r}, {len(self)} trials, {self.num_errors} failed)"
