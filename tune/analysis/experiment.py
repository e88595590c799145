"""ExperimentAnalysis."""

from __future__ import annotations

import copy
import math
import os
import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from tune.analysis.scopes import result_in_scope, results_of, scored_in_scope
from tune.analysis.verdict import Verdict, verdict_of
from tune.core.checkpoint import Checkpoint
from tune.core.errors import ConfigError, did_you_mean
from tune.core.ranking import Objective, parse_mode
from tune.core.result import ITERATION, Result, reported_values
from tune.core.standings import pareto_front, standings
from tune.core.trial import SavedPoint, Trial
from tune.space.values import flatten
from tune.storage.folder import existing_folder
from tune.storage.reader import JournalReader

if TYPE_CHECKING:
    import pandas


class ExperimentAnalysis:
    """An experiment as it stood when this was made, finished or not. Opening one never unpickles anything.

    `default_metric` and `default_mode` replace the experiment's own.
    """

    def __init__(
        self,
        experiment_path: str | os.PathLike[str],
        default_metric: str | None = None,
        default_mode: str | None = None,
    ) -> None:
        self._adopt(JournalReader(existing_folder(experiment_path)).read_all(), default_metric, default_mode)

    @classmethod
    def _from_reader(cls, reader: JournalReader) -> ExperimentAnalysis:
        """At the end of a run, when the configs still hold the user's own objects."""
        analysis = cls.__new__(cls)
        analysis._adopt(reader, None, None)
        return analysis

    def _adopt(self, reader: JournalReader, metric: str | None, mode: str | None) -> None:
        self._reader, self._state = reader, reader.state
        self.default_metric = metric
        self.default_mode: str | None = None if mode is None else parse_mode(mode)
        if metric is None and len(reader.state.objectives) == 1:
            self.default_metric = reader.state.objectives[0].metric
            self.default_mode = self.default_mode or reader.state.objectives[0].mode

    @property
    def experiment_path(self) -> str:
        return self._state.path

    @property
    def trials(self) -> list[Trial]:
        return list(self._state.trials)

    @property
    def best_trial(self) -> Trial | None:
        """The verdict's winner or else the best by last score. None, with a warning, if no trial has one."""
        return self.get_best_trial()

    @property
    def best_config(self) -> dict[str, Any] | None:
        return self.get_best_config()

    @property
    def best_result(self) -> dict[str, Any] | None:
        """The best trial's last result that has the metric."""
        trial = self.best_trial
        return None if trial is None else result_in_scope(self._reader, trial, self._objective(None, None))

    @property
    def best_checkpoint(self) -> Checkpoint | None:
        """The checkpoint of `best_result`. If that step has none, the nearest one, with a warning."""
        if (trial := self.best_trial) is None:
            return None
        step = result_in_scope(self._reader, trial, self._objective(None, None))
        if not (points := self._own_checkpoints(trial)):
            warnings.warn(f"The best trial, {trial.trial_id}, saved no checkpoint.", stacklevel=2)
            return None
        nearest = min(reversed(points), key=lambda point: _distance(point.metrics, step))
        if _distance(nearest.metrics, step) != (0, 0):
            warnings.warn(
                f"The best result is from step {step[ITERATION]} of "
                f"{trial.trial_id}, which has no checkpoint kept. "
                f"This one is from step {nearest.metrics[ITERATION]}: see its .metrics.",
                stacklevel=2,
            )
        return nearest.under(self.experiment_path)

    def get_best_trial(
        self, metric: str | None = None, mode: str | None = None, scope: str = "last"
    ) -> Trial | None:
        """`scope` is `last`, `all` (the best at any step), `avg`, `last-5-avg` or `last-10-avg`."""
        objective, run = self._objective(metric, mode), self._state.run
        if scope == "last" and (winner := self._confirmed_winner(objective)):
            return winner
        constraints = run.constraints if run else []
        trials = scored_in_scope(self._reader, objective, scope)
        ranked = standings(trials, objective, constraints)
        if ranked and ranked[0].can_win:
            return self._state[ranked[0].trials[0].trial_id]
        if any(entry.loss < math.inf for entry in ranked):
            warnings.warn(
                f"No trial meets the constraints: {', '.join(map(str, constraints))}.", stacklevel=2
            )
        else:
            keys = {key for trial in trials for key in reported_values(trial.last_result)} - {
                objective.metric
            }
            warnings.warn(
                f"No trial has a number for {objective.metric!r}.{did_you_mean(objective.metric, keys)}",
                stacklevel=2,
            )
        return None

    def get_best_config(
        self, metric: str | None = None, mode: str | None = None, scope: str = "last"
    ) -> dict[str, Any] | None:
        trial = self.get_best_trial(metric, mode, scope)
        return None if trial is None else trial.config

    def get_best_checkpoint(
        self, trial: Trial | str | None = None, metric: str | None = None, mode: str | None = None
    ) -> Checkpoint | None:
        """The kept checkpoint with the best score: of a trial, else of the verdict's winner, else of any."""
        objective, run = self._objective(metric, mode), self._state.run
        trial = trial or self._confirmed_winner(objective)
        trials = self._state.trials if trial is None else [self._trial(trial)]
        points = [
            point
            for each in trials
            for point in reversed(self._own_checkpoints(each))
            if objective.loss(point.metrics) < math.inf
            and not any(bound.violation(point.metrics) for bound in (run.constraints if run else ()))
        ]
        best = min(points, key=lambda point: objective.loss(point.metrics), default=None)
        return None if best is None else best.under(self.experiment_path)

    @property
    def verdict(self) -> pandas.DataFrame:
        """The finalists by their fresh runs, best first, with 95% intervals that all hold at once."""
        import pandas

        from tune.analysis.verdict_text import cautions

        if (verdict := self._verdict) is None:
            if any(trial.role == "confirmation" for trial in self._state.trials):
                raise ConfigError(
                    "There is no verdict yet: each finalist needs two fresh runs. "
                    "Wait for them or, if the run was stopped, finish them with `tune confirm DIR`."
                )
            raise ConfigError(
                "There is no verdict, as no config was trained again on fresh seeds. "
                "Pass confirm=True to tune.run(), or run `tune confirm DIR`."
            )
        for note in cautions(verdict):
            warnings.warn(note, stacklevel=2)
        return pandas.DataFrame(verdict.rows()).set_index("trial_id")

    def importance(self, metric: str | None = None, mode: str | None = None) -> pandas.DataFrame:
        """Each parameter's share in what sets good configs apart, largest first, with a 95% interval.

        It warns when the shares cannot be trusted. `attrs` has `trials`, `held_out_r2` and `reliable`.
        """
        from tune.analysis.history import History
        from tune.analysis.importance import importance_of, ranked_configs

        objective = self._objective(metric, mode)
        configs = ranked_configs(self._state, objective, History(self._reader, [objective]))
        found = importance_of(self._state, objective, configs)
        for note in found.notes:
            warnings.warn(note, stacklevel=2)
        return found.frame()

    @property
    def pareto_front(self) -> list[Trial]:
        """The trials that meet the constraints and that no other dominates, in order of the first metric."""
        if (run := self._state.run) is None or len(run.objectives) < 2:
            raise ConfigError(
                "A Pareto front needs several objectives, such as metric=['error', 'size'] with "
                "mode=['min', 'min']. For a single one, use best_trial."
            )
        return [row[0].trials[0] for row in pareto_front(self._state.trials, run.objectives, run.constraints)]

    def report(self, path: str | os.PathLike[str] | None = None) -> str:
        """Writes one HTML file that works offline, by default `report.html` in the experiment's folder.

        Returns its path.
        """
        from tune.analysis.report.page import write_report

        return write_report(self, path)

    @property
    def results_df(self) -> pandas.DataFrame:
        """Each trial's last result, by trial id, with its parameters as `config/name`."""
        return self.dataframe().set_index("trial_id")

    def dataframe(self, metric: str | None = None, mode: str | None = None) -> pandas.DataFrame:
        """A row for each trial: its last result or, given a `metric` or `mode`, its best one."""
        import pandas

        objective = self._objective(metric, mode) if metric or mode else None
        rows = [
            self._row(
                trial,
                result_in_scope(self._reader, trial, objective, "all")
                if objective
                else {**trial.progress.scored, **trial.last_result},
            )
            for trial in self._state.trials
        ]
        if any(trial.role != "search" for trial in self._state.trials):
            for row, trial in zip(rows, self._state.trials, strict=True):
                row.setdefault("role", trial.role)
        return pandas.DataFrame(rows) if rows else pandas.DataFrame(columns=["trial_id", "status"])

    @cached_property
    def trial_dataframes(self) -> dict[str, pandas.DataFrame]:
        """By trial id, a row for each result."""
        import pandas

        return {
            trial.trial_id: pandas.DataFrame(map(flatten, results_of(self._reader, trial)))
            for trial in self._state.trials
        }

    def pbt_schedule(self, trial: Trial | str | None = None) -> pandas.DataFrame:
        """The configs that led to a trial, by default the best: from which step, and from which donor."""
        from tune.analysis.pbt import pbt_schedule

        chosen = self.best_trial if trial is None else self._trial(trial)
        if chosen is None:
            raise ConfigError("No trial has a score, so there is no winner. Name a trial.")
        return pbt_schedule(self._reader.again().read(), chosen.trial_id)

    def __repr__(self) -> str:
        return f"ExperimentAnalysis({self.experiment_path!r}, {len(self._state.trials)} trials)"

    def _repr_html_(self) -> str:
        from tune.analysis.notebook import short_table

        try:
            return short_table(self._by_default_metric())
        except ConfigError:  # A metric without a mode ranks nothing.
            return short_table(self)

    @cached_property
    def _verdict(self) -> Verdict | None:
        return verdict_of(self._state)

    def _by_default_metric(self) -> ExperimentAnalysis:
        """As if the run had had the metric and mode that this was opened with."""
        run = self._state.run
        if run is None or (self.default_metric is None and self.default_mode is None):
            return self
        if (objectives := [self._objective(None, None)]) == run.objectives:
            return self
        view, state = copy.copy(self), copy.copy(self._state)
        state.run, state.objectives = replace(run, objectives=objectives), objectives
        state.trials = scored_in_scope(self._reader, objectives[0])
        view._state, view._verdict = state, None  # Its finalists were chosen by another.
        return view

    def _confirmed_winner(self, objective: Objective) -> Trial | None:
        verdict = self._verdict
        winner = verdict.winner if verdict is not None and verdict.objective == objective else None
        return None if winner is None else winner.trial

    def _objective(self, metric: str | None, mode: str | None) -> Objective:
        modes = {objective.metric: objective.mode for objective in self._state.objectives}
        if (metric := metric or self.default_metric) is None:
            if len(modes) > 1:
                raise ConfigError(
                    "This experiment has several objectives, so no single best. "
                    f"Use pareto_front, or name one: {', '.join(modes)}."
                )
            raise ConfigError(
                "The run had no metric. Pass metric= and mode= to tune.run(), or to get_best_trial()."
            )
        # Another metric may point the other way, so the run's mode is not assumed for it.
        mode = mode or (self.default_mode if metric == self.default_metric else None) or modes.get(metric)
        if mode is None:
            raise ConfigError(
                f"Say whether a lower or a higher {metric!r} is better, with mode='min' or mode='max'."
            )
        return Objective(metric, parse_mode(mode))

    def _trial(self, trial: Trial | str) -> Trial:
        trial_id = trial if isinstance(trial, str) else trial.trial_id
        if trial_id not in self._state:
            known = [each.trial_id for each in self._state.trials[:1000]]
            raise ConfigError(f"There is no trial {trial_id!r}.{did_you_mean(trial_id, known)}")
        return self._state[trial_id]

    def _own_checkpoints(self, trial: Trial) -> list[SavedPoint]:
        return [point for point in self._state.checkpoints(trial.trial_id) if not point.borrowed]

    @staticmethod
    def _row(trial: Trial, result: dict[str, Any]) -> dict[str, Any]:
        about = {
            "status": str(trial.status),
            "stop_reason": trial.stop_reason and str(trial.stop_reason),
            "logdir": trial.path,
        }
        row = flatten({"trial_id": trial.trial_id, **result, "config": result.get("config", trial.config)})
        row.pop("config", None)
        return row | {key: value for key, value in about.items() if key not in row}


def _distance(first: Result, second: Result) -> tuple[float, float]:
    return abs(first[ITERATION] - second[ITERATION]), abs(first["timestamp"] - second["timestamp"])
