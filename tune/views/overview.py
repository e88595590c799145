"""Where a run stands, in a few rows and lines. Its cost does not grow with the number of trials."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tune.core import events as ev
from tune.core.errors import ConfigError
from tune.core.result import ITERATION, RETURNED_NUMBER, lookup, reported_values
from tune.core.standings import Leaderboard, Standing
from tune.core.state import ExperimentState
from tune.core.trial import Status, StopReason, Trial
from tune.space.tree import domains_in, path_name
from tune.space.values import flatten, native
from tune.views.text import duration, pairs, short

Columns = Sequence[str] | Mapping[str, str]

_MOST_METRICS = 3
_STATUS_WORDS = {
    StopReason.COMPLETED: "done",
    StopReason.MAX_T: "done",
    StopReason.STOP: "done",
    StopReason.SCHEDULER: "stopped",
    StopReason.NOT_PROMOTED: "stopped",
    StopReason.TIMEOUT: "timed out",
    StopReason.ERROR: "failed",
}


@dataclass
class ProgressReporter:
    """What the table of trials shows.

    Args:
        metric_columns: Results' keys, or a dict from keys to titles. `[]` shows none; None, the first few.
        parameter_columns: The same for parameters, as `a/b`. By default, those searched, as many as fit.
        max_progress_rows: The most trials to list.
        max_report_frequency: Seconds between updates. By default, 0.5 in a terminal and 30 elsewhere.
    """

    metric_columns: Columns | None = None
    parameter_columns: Columns | None = None
    max_progress_rows: int = 12
    max_report_frequency: float | None = None

    def __post_init__(self) -> None:
        for name in ("metric_columns", "parameter_columns"):
            columns = getattr(self, name)
            is_listed = isinstance(columns, list | tuple | Mapping | None)
            if not is_listed or not all(isinstance(key, str) for key in columns or ()):
                raise ConfigError(f"{name} must be a list of names, not {columns!r}.")
        rows = self.max_progress_rows = native(self.max_progress_rows)
        if type(rows) is not int or rows < 1:
            raise ConfigError(f"max_progress_rows must be 1 or more, not {rows!r}.")
        seconds = self.max_report_frequency = native(self.max_report_frequency)
        if seconds is not None and not (type(seconds) in (int, float) and seconds >= 0):
            raise ConfigError(f"max_report_frequency is a number of seconds, not {seconds!r}.")


def status_word(trial: Trial) -> str:
    if trial.is_finished and trial.stop_reason is not None:
        return _STATUS_WORDS.get(trial.stop_reason, "cut short")
    return trial.status.lower()


def status_and_role(trial: Trial) -> str:
    return status_word(trial) + (", fresh seed" if trial.role == "confirmation" else "")


def searched_names(run: ev.RunStarted | None) -> list[str]:
    """The parameters that differ between trials, as `a/b`."""
    return [*(path_name(path) for path, _ in domains_in(run.space)), *run.mutated] if run else []


def is_searched(key: str, names: Sequence[str]) -> bool:
    """For a key of a flat config. A choice may hold a dict, and a list may hold a parameter."""
    return any(f"{key}/".startswith(f"{name}/") or name.startswith(f"{key}/") for name in names)


class Overview:
    def __init__(self, state: ExperimentState, run: ev.RunStarted, reporter: ProgressReporter) -> None:
        self._state, self._run, self._reporter = state, run, reporter
        self._searched = searched_names(run)
        self._running: dict[str, None] = {}
        self._recent: deque[str] = deque(maxlen=reporter.max_progress_rows)
        self._board = Leaderboard.of(state) if run.objectives else None
        self._finished_before = self._finished
        self._fresh_before = sum(trial.role != "search" for trial in state.trials)
        self._has_fresh_runs = self._fresh_before > 0
        self._recent.extend(trial.trial_id for trial in state.trials)

    def observe(self, event: ev.Event, trial: Trial | None) -> None:
        if trial is None:
            return
        if self._board is not None:
            self._board.update(trial)
            self._board.by_last_score = self._state.is_population
        if isinstance(event, ev.TrialStarted):
            self._running[trial.trial_id] = None
            self._has_fresh_runs |= trial.role != "search"
        elif (
            isinstance(event, ev.TrialEnded | ev.TrialPaused | ev.TrialInterrupted)
            and trial.trial_id in self._running
        ):
            del self._running[trial.trial_id]
            self._recent.append(trial.trial_id)
        elif isinstance(event, ev.TrialReopened):
            self._finished_before -= 1

    def _leaders(self, count: int) -> list[Standing]:
        return self._board.leaders(count) if self._board else []

    @property
    def best(self) -> Trial | None:
        return next((entry.trials[0] for entry in self._leaders(1)), None)

    @property
    def _finished(self) -> int:
        return self._state.counts[Status.TERMINATED] + self._state.counts[Status.ERROR]

    @property
    def _total(self) -> int | None:
        created = len(self._state.trials)
        if self._state.search_ended or self._run.only_confirms:
            return created
        return self._run.planned and max(self._run.planned + self._fresh_before, created)

    def share_done(self, now: float) -> float | None:
        elapsed, left = now - self._run.time, self._seconds_left(now)
        if self._total and not self._run.settings.get("time_budget_s"):
            return self._finished / self._total
        return None if left is None else elapsed / max(elapsed + left, 1e-9)

    def _seconds_left(self, now: float) -> float | None:
        elapsed, estimates = now - self._run.time, []
        if budget := self._run.settings.get("time_budget_s"):
            estimates.append(max(budget - self._state.carried_s - elapsed, 0))
        if self._total and (finished_now := self._finished - self._finished_before) > 0:
            estimates.append(elapsed / finished_now * (self._total - self._finished))
        return min(estimates, default=None)

    def progress_line(self, now: float) -> str:
        counts, total, left = self._state.counts, self._total, self._seconds_left(now)
        others = {"running": Status.RUNNING, "paused": Status.PAUSED, "failed": Status.ERROR}
        parts = [
            f"{self._finished:,}{f'/{total:,}' if total else ''} finished",
            *(f"{counts[status]:,} {word}" for word, status in others.items() if counts[status]),
        ]
        return f"{', '.join(parts)}; {duration(now - self._run.time)}" + (
            "" if left is None else f", about {duration(left)} left"
        )

    def best_line(self) -> str:
        if not (leaders := self._leaders(1)):
            return ""
        (winner,), objectives = leaders, self._run.objectives
        best = winner.trials[0]
        score = pairs({objective.metric: objective.value(best.progress.scored) for objective in objectives})
        if winner.scored > 1:
            mean = pairs({objectives[0].metric: winner.score(objectives[0])})
            score = f"a mean {mean} on {winner.scored} seeds"
        if not winner.is_final or self._state.is_population or self._state.is_earlier(best):
            score += f" at step {short(best.progress.scored[ITERATION])}"
        config = flatten(best.config)
        values = {key: config[key] for key in self._parameters([best])}
        title = "Best in the search" if self._has_fresh_runs else "Best so far"
        return f"{title}: {short(best.name)} with {score}" + (f" ({pairs(values, 24)})" if values else "")

    def shown_trials(self, room: int) -> list[Trial]:
        """The running ones, then the best of the others."""
        room = min(room, self._reporter.max_progress_rows)
        leaders = [trial.trial_id for entry in self._leaders(room) for trial in entry.trials]
        running = list(self._running)[: max(room * 2 // 3, 1) if leaders else room]
        shown = dict.fromkeys([*running, *leaders, *reversed(self._recent)])
        return [self._state[trial_id] for trial_id in list(shown)[:room]]

    def _parameters(self, trials: Sequence[Trial]) -> list[str]:
        keys = dict.fromkeys(key for trial in trials for key in flatten(trial.config))
        return [key for key in keys if not self._searched or is_searched(key, self._searched)]

    def _metrics(self, trials: Sequence[Trial]) -> list[str]:
        results = (reported_values(trial.last_result) for trial in trials)
        numbers = (
            key for result in results for key, value in result.items() if isinstance(value, int | float)
        )
        named = [objective.metric for objective in self._run.objectives]
        keys = dict.fromkeys([*named, *(key for key in numbers if key != RETURNED_NUMBER or not named)])
        return list(keys)[: max(_MOST_METRICS, len(named))]

    def cells(self, trials: Sequence[Trial], width: int) -> list[list[str]]:
        """A header and a row for each trial. Columns that were not asked for and do not fit are left out."""
        reporter = self._reporter
        metrics = _titled(reporter.metric_columns, self._metrics(trials))
        parameters = _titled(reporter.parameter_columns, self._parameters(trials))
        results = [{**trial.progress.scored, **trial.last_result} for trial in trials]
        configs = [flatten(trial.config) | trial.config for trial in trials]
        fixed = [
            ["trial", *(short(trial.name, 24) for trial in trials)],
            ["status", *map(status_and_role, trials)],
            ["step", *(short(result.get(ITERATION, "")) for result in results)],
        ]
        scores = [
            [title, *(short(lookup(result, key, ""), 20) for result in results)]
            for key, title in metrics.items()
        ]
        values = [
            [title, *(short(config.get(key, ""), 20) for config in configs)]
            for key, title in parameters.items()
        ]
        kept_scores = len(scores) if reporter.metric_columns else max(len(self._run.objectives), 1)
        while sum(max(map(len, column)) + 2 for column in (*fixed, *scores, *values)) > width:
            if len(scores) > kept_scores:
                scores.pop()
            elif values and not reporter.parameter_columns:
                values.pop()
            else:
                break
        return [list(row) for row in zip(*fixed, *scores, *values, strict=True)]


def _titled(asked: Columns | None, default: list[str]) -> dict[str, str]:
    columns = default if asked is None else asked
    titles = columns if isinstance(columns, Mapping) else {key: key for key in columns}
    return {key: short(title, 24) for key, title in titles.items()}
