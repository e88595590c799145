"""`ExperimentAnalysis` with Ray Tune's rules for picking a trial, a checkpoint or a row."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tune.analysis import experiment
from tune.compat.attributes import kept_checkpoints
from tune.compat.histories import figures_of
from tune.compat.notices import assumed_mode, warn_once
from tune.core.checkpoint import Checkpoint
from tune.core.errors import ConfigError, did_you_mean
from tune.core.older import also_takes
from tune.core.ranking import Objective, parse_mode
from tune.core.result import ITERATION, RETURNED_NUMBER
from tune.core.trial import ByTrial, Status, StopReason, Trial
from tune.space.values import flatten

if TYPE_CHECKING:
    import pandas

_SCOPES = ("last", "all", "avg", "last-5-avg", "last-10-avg")


class ExperimentAnalysis(experiment.ExperimentAnalysis):
    """An experiment's results, compared as Ray Tune compares them: by score alone, however a trial ended.

    What only tune has, such as `report` and `importance`, keeps tune's rules.
    """

    @also_takes(
        "experiment_checkpoint_path", "experiment_dir", "storage_filesystem", through="keywords:open_analysis"
    )
    def __init__(
        self,
        experiment_path: Any,
        default_metric: str | None = None,
        default_mode: str | None = None,
        *,
        trials: Sequence[Trial] | None = None,
    ) -> None:
        super().__init__(experiment_path, default_metric, default_mode)
        self._trials = list(trials or super().trials)
        # Read now, because scripts ask after their temporary folder has gone.
        self._results = {trial.trial_id: self.view.state.results_of(trial) for trial in self.trials}
        self._has_defaults = bool(default_metric or default_mode)
        self._given_mode = default_mode and parse_mode(default_mode)
        self.default_metric = self.default_metric or (default_mode and RETURNED_NUMBER)

    @property
    def trials(self) -> list[Trial]:
        """Those that were given, in their order, or else all."""
        return self._trials

    def get_best_trial(
        self,
        metric: str | None = None,
        mode: str | None = None,
        scope: str = "last",
        filter_nan_and_inf: bool = True,
    ) -> Trial | None:
        """The first trial with the best score in `scope`. An only trial is the best, whatever it reported.

        `scope` is `last`, `all` (the best at any step), `avg`, `last-5-avg` or `last-10-avg`.
        """
        if self._has_tunes_own_rules():
            return super().get_best_trial(metric, mode, scope)
        if len(self.trials) == 1:
            return self.trials[0]
        if scope not in _SCOPES:
            raise ConfigError(f"There is no scope {scope!r}.{did_you_mean(scope, _SCOPES)}")
        goal = self._goal(metric, mode)
        scores = {
            trial: figures[goal.mode if scope == "all" else scope]
            for trial in self.trials
            if (figures := self._figures[trial.trial_id].get(goal.metric))
        }
        rivals = [trial for trial, score in scores.items() if math.isfinite(score) or not filter_nan_and_inf]
        best = (min if goal.mode == "min" else max)(rivals, key=scores.__getitem__, default=None)
        if best is None:
            reported = {key for figures in self._figures.values() for key in figures}
            hint = "" if scores else did_you_mean(goal.metric, reported)
            warn_once(f"No trial has a finite number for {goal.metric!r}, so none is the best.{hint}")
        elif scope == "last" and self._modes.get(goal.metric) == goal.mode:
            _warn_if_unfinished(best)
        return best

    @property
    def best_result(self) -> dict[str, Any]:
        """The best trial's last result."""
        return self._best_or_error().last_result

    @property
    def best_result_df(self) -> pandas.DataFrame:
        """The best trial's row of `results_df`."""
        return self.results_df.loc[[self._best_or_error().trial_id]]

    @property
    def best_dataframe(self) -> pandas.DataFrame:
        """The best trial's results."""
        return self.trial_dataframes[self._best_or_error().trial_id]

    @property
    def best_checkpoint(self) -> Any:
        """The best trial's checkpoint with the best score, which need not be its last."""
        return self.get_best_checkpoint(self._best_or_error())

    def get_best_checkpoint(
        self,
        trial: Trial | str | None = None,
        metric: str | None = None,
        mode: str | None = None,
        return_path: bool = False,
    ) -> Any:
        """Of the trial's `best_checkpoints`, the first with the best score. By default, the best trial's."""
        chosen = self.get_best_trial(metric, mode) if trial is None else self._trial(trial)
        if chosen is None:
            return None
        # A metric that only a scheduler or the journal names is no default in Ray, which goes by the step.
        goal = self._goal(metric or (ITERATION if mode and not self._has_defaults else None), mode)
        checkpoints = self.best_checkpoints(chosen)
        if (index := _best_of(goal, [checkpoint.metrics for checkpoint in checkpoints])) is None:
            warn_once(f"{chosen.trial_id} has no checkpoint with a number for {goal.metric!r}.")
            return None
        return checkpoints[index].path if return_path else checkpoints[index]

    def get_last_checkpoint(
        self, trial: Trial | str | None = None, metric: str = ITERATION, mode: str = "max"
    ) -> Any:
        """Of a trial's `best_checkpoints`, the one with most steps. `metric` and `mode` choose the trial."""
        chosen = trial or self.get_best_trial(metric, mode)
        return chosen and self.get_best_checkpoint(chosen, ITERATION, "max")

    def best_checkpoints(self, trial: Trial) -> list[Checkpoint]:
        """The trial's `num_to_keep` best by the run's score attribute, or else its latest, the best last.

        A last checkpoint that is kept only for being the last is not among them.
        """
        settings = self.view.state.run.settings if self.view.state.run else {}
        kept = kept_checkpoints(self, trial)
        if attribute := settings.get("checkpoint_score_attr"):
            has_order = attribute.startswith(("min-", "max-"))
            name = attribute[4:] if has_order else attribute
            score = Objective(name, parse_mode(attribute[:3] if has_order else self._modes.get(name, "max")))
            kept = sorted(kept, key=lambda checkpoint: _rank(score, checkpoint))
        return kept[-(settings.get("keep_checkpoints_num") or 0) :]

    def get_trial_checkpoints_paths(self, trial: Any, metric: str | None = None) -> list[tuple[str, Any]]:
        """The folders of a trial's `best_checkpoints`, each with its value of the metric."""
        key = metric or (self._has_defaults and self.default_metric) or ITERATION
        checkpoints = self.best_checkpoints(self._trial(trial))
        return [(checkpoint.path, checkpoint.metrics.get(key)) for checkpoint in checkpoints]

    def get_all_configs(self, prefix: bool = False) -> dict[str, dict[str, Any]]:
        """By trial id. With `prefix` they are flat, and their keys begin with `config/`."""
        return ByTrial(
            self.trials, lambda trial: flatten(trial.config, "config/") if prefix else trial.config
        )

    @property
    def results_df(self) -> pandas.DataFrame:
        """Each trial's last result, by trial id."""
        from tune.analysis.frames import trials_frame

        return trials_frame(self.trials, [trial.last_result for trial in self.trials]).set_index("trial_id")

    @cached_property
    def trial_dataframes(self) -> dict[str, pandas.DataFrame]:
        """By trial id, a row for each result."""
        from tune.analysis.frames import results_frame

        return ByTrial(self.trials, lambda trial: results_frame(self._results[trial.trial_id]))

    def dataframe(self, metric: str | None = None, mode: str | None = None) -> pandas.DataFrame:
        """A row for each trial that has reported: its last result or, given both arguments, its best one."""
        from tune.analysis.frames import trials_frame

        if mode and not metric:
            raise ConfigError("dataframe(mode=...) picks each trial's best result, so it needs a metric too.")
        goal = Objective(metric, parse_mode(mode)) if metric and mode else None
        rows = {trial: row for trial in self.trials if (row := _row(self._results[trial.trial_id], goal))}
        return trials_frame(list(rows), [{**row, "config": trial.config} for trial, row in rows.items()])

    @cached_property
    def _figures(self) -> dict[str, dict[str, dict[str, float]]]:
        return {trial_id: figures_of(results) for trial_id, results in self._results.items()}

    def _goal(self, metric: str | None, mode: str | None) -> Objective:
        """The run's mode serves any metric. Where Ray 2.61 has none, a scheduler's serves its own."""
        if not (metric := metric or self.default_metric):
            raise ConfigError("The run had no metric. Pass metric= and mode= to tune.run(), or to this call.")
        mode = mode or self._given_mode or self._modes.get(metric) or assumed_mode(metric)
        return Objective(metric, parse_mode(mode))

    def _has_tunes_own_rules(self) -> bool:
        """Ray has none of these options, and a comparison of bare scores would ignore them."""
        run = self.view.state.run
        return run is not None and bool(
            run.constraints or run.settings.get("confirm") or run.settings.get("seeds_per_config", 1) > 1
        )

    def _best_or_error(self) -> Trial:
        if (trial := self.get_best_trial()) is None:
            raise ConfigError(
                f"There is no best trial: none has a finite number for {self.default_metric!r}."
            )
        return trial


def _warn_if_unfinished(best: Trial) -> None:
    if best.status is Status.ERROR or best.stop_reason is StopReason.SCHEDULER:
        ending = "failed" if best.status is Status.ERROR else "was stopped early"
        warn_once(
            f"{best.trial_id} {ending}, but it has the best last score, so it is the best trial as Ray Tune "
            "means it. The summary and `tune best` prefer a trial that finished."
        )


def _gain(goal: Objective, result: Mapping[str, Any]) -> float | None:
    """The score, turned so that higher is better. None if it is missing or NaN."""
    value = goal.value(result)
    if value is None or math.isnan(value):
        return None
    return value if goal.mode == "max" else -value


def _best_of(goal: Objective, results: Sequence[Mapping[str, Any]]) -> int | None:
    """The index of the first result with the best score. An infinity counts here."""
    gains = {index: gain for index, result in enumerate(results) if (gain := _gain(goal, result)) is not None}
    return max(gains, key=gains.__getitem__, default=None)


def _rank(score: Objective, checkpoint: Checkpoint) -> tuple[bool, float]:
    """Lowest for NaN, then for a missing score."""
    gain = _gain(score, checkpoint.metrics)
    return (score.value(checkpoint.metrics) is None, -math.inf) if gain is None else (True, gain)


def _row(results: Sequence[Mapping[str, Any]], goal: Objective | None) -> Mapping[str, Any] | None:
    """None if there is no result, or if the metric was only ever NaN."""
    if goal is None or all(goal.value(result) is None for result in results):
        return results[-1] if results else None
    index = _best_of(goal, results)
    return None if index is None else results[index]
