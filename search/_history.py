"""What a searcher knows of the trials so far: one record a config, kept up to date event by event."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tune.core import events as ev
from tune.core.policy import RunContext
from tune.core.ranking import Objective
from tune.core.result import ITERATION, lookup
from tune.core.trial import FULLY_TRAINED, Progress, Status, StopReason, Trial
from tune.search._encoding import Array, Encoding
from tune.space.space import Point, Space
from tune.space.tree import value_at

Key = frozenset[tuple[str, float]]
"""What a point is known by."""

Scores = tuple[float, ...]
"""A loss for each objective, then how far past its bound each constraint is."""

_LARGEST = 1e100
"""A loss above this counts as a failure, so that the models' arithmetic stays finite."""


def key_of(point: Mapping[str, float]) -> Key:
    return frozenset(point.items())


class Outcome(IntEnum):
    """What is known of a config. When its replicates differ, a failure counts, or else the highest."""

    UNKNOWN = 0
    """It ended without a result, through no fault of its own."""
    FAILED = 1
    PENDING = 2
    EARLY = 3
    """It was stopped or paused before it was fully trained."""
    FINAL = 4


@dataclass(slots=True)
class _Run:
    outcome: Outcome = Outcome.PENDING
    has_ended: bool = False
    results: int = 0
    values: dict[str, float] = field(default_factory=dict)
    """The latest value of each objective's and constraint's metric. They may come in separate results."""
    latest: Scores | None = None
    curve: dict[int, tuple[int, Scores]] = field(default_factory=dict)
    """By level, the index and the scores of the first finite result there."""
    lows: dict[int, float] = field(default_factory=dict)
    """By level, the lowest loss there."""
    recent_best: float = math.inf
    """The lowest loss at the latest level and the one before: in the last third or half of its steps."""


@dataclass(slots=True)
class Record:
    index: int
    point: Point
    config: dict[str, Any]
    runs: list[_Run] = field(default_factory=list)
    outcome: Outcome = Outcome.PENDING
    number: int | None = None
    """Its first trial's. None for a config from outside the experiment."""
    note: Mapping[str, Any] = field(default_factory=dict)
    """What the searcher had journalled with that trial."""
    ended_at: int = 0
    """The history's `endings` when its last trial ended."""

    @property
    def has_ended(self) -> bool:
        return all(run.has_ended for run in self.runs)

    @property
    def results(self) -> int:
        return max(run.results for run in self.runs)


def level_of(step: float) -> int:
    """Curves are compared at steps that grow by half an octave, so a long one costs little to keep."""
    return math.floor(2 * math.log2(step)) if 0 < step < math.inf else -100


class History:
    """Every array has a row for each record. Scores are means over replicates."""

    def __init__(self, context: RunContext, space: Space, objectives: Sequence[Objective]) -> None:
        self.space, self.objectives, self.encoding = space, tuple(objectives), Encoding(space)
        self.constraints = context.constraints
        self.records: list[Record] = []
        self.taken: set[Key] = set()
        """The points that must not be suggested."""
        self.taken_rows: set[bytes] = set()
        self.outside = 0
        """How many configs have a value that the space no longer holds. They have no record."""
        self.endings = 0
        """How often a trial of this experiment has ended or been cloned."""
        metrics = {objective.metric for objective in objectives}
        self._metrics = metrics | {constraint.metric for constraint in self.constraints}
        clocks = (key for key in context.limits if key not in metrics)
        self._time_attr = context.time_attr or next(clocks, ITERATION)
        self._by_config: dict[int, Record | None] = {}
        self._by_trial: dict[str, tuple[Record, _Run]] = {}
        self._stale: dict[int, Record] = {}
        self._width = len(self.objectives) + len(self.constraints)
        self._rows = np.empty((0, self.encoding.width))
        self._scores = np.empty((0, self._width))
        self._recent_bests = np.empty((0, 1))
        self._outcomes = np.empty(0, dtype=np.int64)
        self._curves: dict[int, Array] = {}

    @property
    def rows(self) -> Array:
        return self._rows[: len(self.records)]

    @property
    def outcomes(self) -> NDArray[np.int64]:
        return self._outcomes[: len(self.records)]

    @property
    def scores(self) -> Array:
        """The latest scores of FINAL and EARLY records."""
        return self._scores[: len(self.records)]

    @property
    def recent_bests(self) -> Array:
        """For the same records, the first objective's lowest loss shortly before their end."""
        return self._recent_bests[: len(self.records)]

    @property
    def curves(self) -> list[Array]:
        """The scores at each level, lowest level first. NaN where a record has none."""
        return [self._curves[level][: len(self.records)] for level in sorted(self._curves)]

    @property
    def configs(self) -> int:
        """How many this experiment has searched."""
        return len(self._by_config)

    def count(self, *outcomes: Outcome) -> int:
        return sum(int(np.count_nonzero(self.outcomes == int(outcome))) for outcome in outcomes)

    def is_taken(self, point: Point) -> bool:
        return key_of(point) in self.taken

    def take(self, point: Point) -> None:
        if self.space.is_complete(point) and not self.is_taken(point):
            self.taken.add(key_of(point))
            self.taken_rows.add(self.encoding.row(point).tobytes())

    def observe(self, event: ev.Event, trial: Trial | None) -> None:
        if trial is None or trial.role != "search":
            return
        if isinstance(event, ev.TrialCreated):
            self._create(trial, event.search_note)
        is_ending = isinstance(event, ev.TrialEnded | ev.TrialCloned)
        self.endings += is_ending
        if trial.trial_id not in self._by_trial:
            return
        record, run = self._by_trial[trial.trial_id]
        self._stale[record.index] = record
        if is_ending:
            record.ended_at = self.endings
        if isinstance(event, ev.Reported):
            self._report(run, event.index, trial.last_result)
        elif isinstance(event, ev.TrialRewound):
            run.curve = {level: mark for level, mark in run.curve.items() if mark[0] < event.kept}
            run.latest = next((scores for _, scores in reversed(run.curve.values())), None)
            self._go_back(run, trial.progress)
        elif isinstance(event, ev.TrialEnded) and trial.earlier is not None:
            trial = trial.earlier  # Training it further came to nothing, so this result stands.
            self._go_back(run, trial.progress)
        elif isinstance(event, ev.TrialCloned):
            point = self.space.encode(trial.config)
            if event.donor_id != trial.trial_id or point != record.point:
                # From here on its scores come from several configs, and are evidence for none of them.
                self.take(point)
                del self._by_trial[trial.trial_id]
        run.outcome = _outcome(trial, run, len(self.objectives))
        run.has_ended = trial.is_finished or trial.trial_id not in self._by_trial

    def add_finished(self, config: Mapping[str, Any], result: Mapping[str, Any]) -> None:
        """A config that was evaluated elsewhere."""
        if (record := self._new_record(dict(config))) is not None:
            record.runs.append(run := _Run(has_ended=True))
            self._report(run, 0, result)
            run.curve.clear()
            run.outcome = _final_outcome(run, len(self.objectives))
            self._stale[record.index] = record

    def close_experiment(self) -> None:
        """Called after another experiment's events: its trials will not go on, and its ids are not ours."""
        for record, run in self._by_trial.values():
            run.has_ended = True
            if run.outcome is Outcome.PENDING:
                run.outcome = _early_outcome(run, len(self.objectives))
                self._stale[record.index] = record
        for record in self.records:
            record.number, record.note, record.ended_at = None, {}, 0
        self._by_trial, self._by_config, self.endings = {}, {}, 0

    def refresh(self) -> None:
        """Brings the arrays up to date. Doing so only before a suggestion keeps results cheap."""
        for record in self._stale.values():
            outcomes = {run.outcome for run in record.runs}
            record.outcome = Outcome.FAILED if Outcome.FAILED in outcomes else max(outcomes)
            self._outcomes[record.index] = record.outcome
            self._summarise(record)
        self._stale.clear()

    def _summarise(self, record: Record) -> None:
        runs = [run for run in record.runs if run.outcome is record.outcome and run.latest is not None]
        if record.outcome is Outcome.FAILED:  # What it reported before it failed is no evidence.
            runs = []
        self._scores[record.index] = _mean([run.latest for run in runs if run.latest]) if runs else np.nan
        self._recent_bests[record.index] = _mean([(run.recent_best,) for run in runs]) if runs else np.nan
        for curve in self._curves.values():
            curve[record.index] = np.nan
        for level in {level for run in runs for level in run.curve}:
            if level not in self._curves:
                self._curves[level] = np.full_like(self._scores, np.nan)
            self._curves[level][record.index] = _mean(
                [run.curve[level][1] for run in runs if level in run.curve]
            )

    def _create(self, trial: Trial, note: Mapping[str, Any]) -> None:
        if trial.config_id not in self._by_config:
            first = self._by_config[trial.config_id] = self._new_record(trial.config)
            if first is not None:
                first.number, first.note = trial.number, note
        if (record := self._by_config[trial.config_id]) is not None:
            record.runs.append(_Run())
            self._by_trial[trial.trial_id] = record, record.runs[-1]

    def _new_record(self, config: dict[str, Any]) -> Record | None:
        point = self.space.encode(config)
        if self._lies_outside(point, config):
            self.outside += 1
            return None
        self.take(point)
        record = Record(len(self.records), point, config)
        if record.index == len(self._rows):
            self._grow()
        self._rows[record.index] = self.encoding.row(point)
        self.records.append(record)
        return record

    def _lies_outside(self, point: Point, config: dict[str, Any]) -> bool:
        for parameter in self.space.parameters:
            if parameter.name not in point and parameter.is_active(point):
                try:
                    value_at(config, parameter.path)
                except LookupError:  # The parameter is new. The rest of the config still teaches.
                    continue
                return True
        return False

    def _grow(self) -> None:
        def doubled(array: Array) -> Array:
            return np.concatenate([array, np.full((len(array) + 16, array.shape[1]), np.nan)])

        self._rows, self._scores = doubled(self._rows), doubled(self._scores)
        self._recent_bests = doubled(self._recent_bests)
        self._curves = {level: doubled(curve) for level, curve in self._curves.items()}
        self._outcomes = np.resize(self._outcomes, len(self._rows))

    def _go_back(self, run: _Run, progress: Progress) -> None:
        run.lows, run.recent_best, run.values = {}, math.inf, {}
        self._report(run, progress.results - 1, progress.scored | self._values_in(progress.latest))

    def _values_in(self, result: Mapping[str, Any]) -> dict[str, float]:
        return {key: value for key in self._metrics if isinstance(value := lookup(result, key), int | float)}

    def _report(self, run: _Run, index: int, result: Mapping[str, Any]) -> None:
        news = self._values_in(result)
        values = run.values = run.values | news
        if not news or any(objective.metric not in values for objective in self.objectives):
            return
        scores = [max(objective.loss(values), -_LARGEST) for objective in self.objectives]
        for constraint in self.constraints:
            excess = constraint.violation(values) or -abs(values[constraint.metric] - constraint.bound)
            scores.append(max(excess, -_LARGEST) if excess <= _LARGEST else math.inf)
        run.latest = tuple(scores)
        if not any(objective.metric in news for objective in self.objectives):
            return
        run.results = index + 1
        if max(scores[: len(self.objectives)]) <= _LARGEST:
            step = lookup(result, self._time_attr)
            level = level_of(step if isinstance(step, int | float) else index + 1)
            run.curve.setdefault(level, (index, run.latest))
            low = run.lows[level] = min(scores[0], run.lows.get(level, math.inf))
            run.recent_best = min(low, run.lows.get(level - 1, math.inf))


def _mean(scores: Sequence[Scores]) -> Sequence[float]:
    return (
        scores[0] if len(scores) == 1 else [sum(column) / len(column) for column in zip(*scores, strict=True)]
    )


def _early_outcome(run: _Run, objectives: int) -> Outcome:
    if run.latest is None:
        return Outcome.UNKNOWN
    return Outcome.EARLY if max(run.latest[:objectives]) <= _LARGEST else Outcome.FAILED


def _final_outcome(run: _Run, objectives: int) -> Outcome:
    return Outcome.FINAL if _early_outcome(run, objectives) is Outcome.EARLY else Outcome.FAILED


def _outcome(trial: Trial, run: _Run, objectives: int) -> Outcome:
    if trial.status is Status.PENDING or trial.status is Status.RUNNING:
        return Outcome.PENDING
    early = _early_outcome(run, objectives)
    if trial.status is Status.PAUSED:
        return early
    if trial.stop_reason in FULLY_TRAINED:
        return _final_outcome(run, objectives)
    timed_out = trial.stop_reason is StopReason.TIMEOUT and early is Outcome.UNKNOWN
    return Outcome.FAILED if trial.status is Status.ERROR or timed_out else early
