"""The public face of an experiment's results: it checks arguments, asks the other modules, and warns."""

from __future__ import annotations

import copy
import os
import sys
import warnings
from functools import cached_property
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from tune.analysis import best
from tune.analysis.scopes import leaderboard, result_in_scope, scored_in_scope
from tune.analysis.verdict import Verdict, verdict_of
from tune.core.checkpoint import Checkpoint
from tune.core.errors import ConfigError, did_you_mean
from tune.core.pareto import pareto_front
from tune.core.ranking import Objective, parse_mode
from tune.core.result import ITERATION, reported_values
from tune.core.trial import SavedPoint, Trial
from tune.storage.folder import existing_folder
from tune.storage.reader import JournalReader

if TYPE_CHECKING:
    import pandas

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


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
        modes = {objective.metric: objective.mode for objective in reader.state.objectives}
        self.default_metric = next(iter(modes)) if metric is None and len(modes) == 1 else _checked(metric)
        self.default_mode: str | None = (
            modes.get(self.default_metric or "") if mode is None else parse_mode(mode)
        )

    @property
    def experiment_path(self) -> str:
        return self._state.path

    @property
    def trials(self) -> list[Trial]:
        return list(self._state.trials)

    @property
    def best_trial(self) -> Trial | None:
        """The verdict's winner or else the search's. None, with a warning, if no trial can win."""
        return self.get_best_trial()

    @property
    def best_config(self) -> dict[str, Any] | None:
        return self.get_best_config()

    @property
    def best_result(self) -> dict[str, Any] | None:
        """The best trial's last result that has the metric."""
        trial = self.best_trial
        return None if trial is None else result_in_scope(self._state, trial, self._objective(None, None))

    @property
    def best_checkpoint(self) -> Checkpoint | None:
        """The checkpoint of `best_result`. If that step has none, the nearest one, with a warning."""
        if (trial := self.best_trial) is None:
            return None
        result = result_in_scope(self._state, trial, self._objective(None, None))
        if (nearest := best.nearest_checkpoint(self._state, trial, result)) is None:
            _warn(f"The best trial, {trial.trial_id}, saved no checkpoint.")
            return None
        if any(nearest.metrics[key] != result[key] for key in (ITERATION, "timestamp")):
            _warn(
                f"The best result is from step {result[ITERATION]} of {trial.trial_id}, which has no "
                f"checkpoint kept. This one is from step {nearest.metrics[ITERATION]}: see its .metrics."
            )
        return self._on_disk(nearest)

    def get_best_trial(
        self, metric: str | None = None, mode: str | None = None, scope: str = "last"
    ) -> Trial | None:
        """`scope` is `last`, `all` (the best at any step), `avg`, `last-5-avg` or `last-10-avg`."""
        trial, why_none = self._best(metric, mode, scope)
        if trial is None:
            _warn(why_none)
        return trial

    def get_best_config(
        self, metric: str | None = None, mode: str | None = None, scope: str = "last"
    ) -> dict[str, Any] | None:
        trial = self.get_best_trial(metric, mode, scope)
        return None if trial is None else trial.config

    def get_best_checkpoint(
        self, trial: Trial | str | None = None, metric: str | None = None, mode: str | None = None
    ) -> Checkpoint | None:
        """A trial's kept checkpoint with the best score. By default the trial is the best one."""
        objective = self._objective(metric, mode)
        chosen = self.get_best_trial(metric, mode) if trial is None else self._trial(trial)
        if chosen is None:
            return None
        points = best.own_checkpoints(self._state, chosen)
        if points and all(objective.value(point.metrics) is None for point in points):
            keys = {key for point in points for key in reported_values(point.metrics)} - {objective.metric}
            _warn(
                f"No checkpoint has a number for {objective.metric!r}.{did_you_mean(objective.metric, keys)}"
            )
        point = best.best_scored_checkpoint(self._state, chosen, objective)
        return None if point is None else self._on_disk(point)

    @property
    def verdict(self) -> pandas.DataFrame:
        """The finalists by their fresh runs, best first, with 95% intervals that all hold at once."""
        from tune.analysis.frames import verdict_frame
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
            _warn(note)
        return verdict_frame(verdict.rows())

    def importance(self, metric: str | None = None, mode: str | None = None) -> pandas.DataFrame:
        """Each parameter's share in what sets good configs apart, largest first, with a 95% interval.

        It warns when the shares cannot be trusted. `attrs` has `trials`, `held_out_r2` and `reliable`.
        """
        from tune.analysis.importance import importance_of, ranked_configs
        from tune.views.history import History

        objective = self._objective(metric, mode)
        configs = ranked_configs(self._state, objective, History(self._reader, [objective]))
        found = importance_of(self._state, objective, configs)
        for note in found.notes:
            _warn(note)
        return found.frame()

    @property
    def pareto_front(self) -> list[Trial]:
        """The trials that meet the constraints and that no other dominates, in order of the first metric."""
        if (run := self._state.run) is None or len(run.objectives) < 2:
            raise ConfigError(
                "A Pareto front needs several objectives, such as metric=['error', 'size'] with "
                "mode=['min', 'min']. For a single one, use best_trial."
            )
        return [row[0].trials[0] for row in pareto_front(self._state)]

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
        from tune.analysis.frames import trials_frame

        trials = self._state.trials
        if metric is None and mode is None:
            return trials_frame(trials, [{**trial.progress.scored, **trial.last_result} for trial in trials])
        objective = self._objective(metric, mode)
        results = [result_in_scope(self._state, trial, objective, "all") for trial in trials]
        if not any(results):
            _warn(best.no_number_for(objective.metric, trials))
        return trials_frame(trials, results)

    @cached_property
    def trial_dataframes(self) -> dict[str, pandas.DataFrame]:
        """By trial id, a row for each result."""
        from tune.analysis.frames import results_frame

        return {trial.trial_id: results_frame(self._reader.results_of(trial)) for trial in self._state.trials}

    def pbt_schedule(self, trial: Trial | str | None = None) -> pandas.DataFrame:
        """The configs that led to a trial's last result, oldest first. By default, those of the best trial.

        `config` took over after `step` steps, on a checkpoint of `donor`, which is None in the first row.
        `attrs["last_step"]` is where training ended.
        """
        from tune.analysis.frames import schedule_frame
        from tune.views.history import schedule_of

        chosen, why_none = self._best() if trial is None else (self._trial(trial), "")
        if chosen is None:
            raise ConfigError(f"{why_none} So there is no winner: name a trial.")
        return schedule_frame(schedule_of(self._reader, chosen))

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
        state.trials = scored_in_scope(self._state, objectives[0])
        view._state, view._verdict = state, None  # Its finalists were chosen by another.
        return view

    def _best(self, metric: str | None = None, mode: str | None = None, scope: str = "last") -> best.Best:
        """Never warns, so that the summary, the report and the export can say it in their own way."""
        objective = self._objective(metric, mode)
        if scope == "last" and (winner := self._confirmed_winner(objective)):
            return best.Best(winner)
        return best.best_on(leaderboard(self._state, objective, scope), self._state)

    def _confirmed_winner(self, objective: Objective) -> Trial | None:
        verdict = self._verdict
        winner = verdict.winner if verdict is not None and verdict.objective == objective else None
        return None if winner is None else winner.trial

    def _objective(self, metric: str | None, mode: str | None) -> Objective:
        modes = {objective.metric: objective.mode for objective in self._state.objectives}
        if (metric := _checked(metric) or self.default_metric) is None:
            if len(modes) > 1:
                raise ConfigError(
                    "This experiment has several objectives, so no single best. "
                    f"Use pareto_front, or name one: {', '.join(modes)}."
                )
            raise ConfigError(
                "The run had no metric. Pass metric= and mode= to tune.run(), or to get_best_trial()."
            )
        # Another metric may point the other way, so the run's mode is not assumed for it.
        mode = (
            mode
            or (self.default_mode if self.default_metric in (None, metric) else None)
            or modes.get(metric)
        )
        if mode is None:
            raise ConfigError(
                f"Say whether a lower or a higher {metric!r} is better, with mode='min' or mode='max'."
            )
        return Objective(metric, parse_mode(mode))

    def _trial(self, trial: Trial | str) -> Trial:
        trial_id = getattr(trial, "trial_id", trial)
        if not isinstance(trial_id, str) or trial_id not in self._state:
            known = [each.trial_id for each in self._state.trials[:1000]]
            raise ConfigError(f"There is no trial {trial_id!r}.{did_you_mean(trial_id, known)}")
        return self._state.own_snapshot(trial) if isinstance(trial, Trial) else self._state[trial_id]

    def _on_disk(self, point: SavedPoint) -> Checkpoint | None:
        if gone := best.why_gone(self._state, point):
            _warn(gone)
            return None
        return point.under(self.experiment_path)


def _checked(metric: Any) -> str | None:
    if not isinstance(metric, str | None):
        raise ConfigError(f"The metric to rank by must be one result's name, not {metric!r}.")
    return metric


def _warn(message: str) -> None:
    """At the user's own line, however many of our calls lie between."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
