"""What the state forgets: curves, who ran when, and who was cloned from whom."""

from __future__ import annotations

import bisect
import heapq
import math
import sys
from array import array
from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field, msgpack

from tune.core import events as ev
from tune.core.ranking import Objective
from tune.core.result import ITERATION, Result
from tune.core.trial import Trial
from tune.storage.reader import JournalReader

if TYPE_CHECKING:
    Integers = array[int]
    Floats = array[float]
else:  # msgspec reads the annotations, and before Python 3.12 an array takes no subscript.
    Integers = Floats = array


def as_float(value: float) -> float:
    """A whole number may be too large for one."""
    return value if not abs(value) > sys.float_info.max else math.inf if value > 0 else -math.inf


class Curve(Struct, gc=False):
    """One trial's values of one metric. They are arrays to stay small: give msgspec `enc_hook=list`."""

    indices: Integers = field(default_factory=lambda: array("q"))
    """Each value's place among the trial's results."""
    steps: Floats = field(default_factory=lambda: array("d"))
    values: Floats = field(default_factory=lambda: array("d"))

    @classmethod
    def of(cls, results: Sequence[Result], objective: Objective) -> Curve:
        """From all of a trial's results."""
        curve = cls()
        for index, result in enumerate(results):
            if (value := objective.value(result)) is not None:
                curve.add(index, result, value)
        return curve

    def add(self, index: int, result: Result, value: float) -> None:
        """A step that is no number counts as the result's place."""
        step = result[ITERATION]
        self.indices.append(index)
        self.steps.append(step if isinstance(step, int | float) and math.isfinite(step) else index + 1)
        self.values.append(as_float(value))

    def keep(self, results: int) -> None:
        """Drops what came after the trial's first so many results."""
        kept = bisect.bisect_left(self.indices, results)
        del self.indices[kept:], self.steps[kept:], self.values[kept:]


class Span(Struct, gc=False):
    """One attempt's time on a worker, in seconds for which the experiment had run."""

    start: float
    end: float
    lane: int
    """The lowest that was free at its start, from 1. Process ids would give each trial its own."""


class Cloning(Struct, frozen=True, gc=False):
    """A trial took over a donor's checkpoint. The fields are those of `TrialCloned`."""

    trial_id: str
    checkpoint: str
    donor_id: str
    donor_checkpoint: str
    donor_results: int
    results: int
    """How many the trial itself had by then."""


class Timeline(Struct):
    """An experiment's course, with a curve for each trial and objective."""

    objectives: list[Objective]
    curves: dict[str, dict[str, Curve]] = field(default_factory=dict)
    """By metric and trial id. A trial without a value has an empty one."""
    clones: list[Cloning] = field(default_factory=list)
    improvements: dict[str, list[tuple[float, Any]]] = field(default_factory=dict)
    """By metric, the time and the value of each result that beat all before it."""
    scored_at: dict[str, float] = field(default_factory=dict)
    """By trial id, the time of its last score."""
    seconds: float = 0.0
    """How long it has run, without the breaks between runs."""
    lanes: int = 0
    """The most trials that have run at once."""
    _spans: dict[str, list[Span]] = field(default_factory=dict)
    _free_lanes: list[int] = field(default_factory=list)
    _closed_s: float = 0.0
    _open: dict[str, None] = field(default_factory=dict)
    """The trials whose last span goes on."""
    _least: dict[str, Any] = field(default_factory=dict)
    _counted_to: float | None = None
    """None between runs, when commands may still be recorded."""

    def __post_init__(self) -> None:
        for objective in self.objectives:
            self.curves[objective.metric] = defaultdict(Curve, self.curves.get(objective.metric, ()))
            self.improvements.setdefault(objective.metric, [])

    def packed(self) -> bytes:
        """For the cache."""
        return msgpack.encode(self, enc_hook=lambda values: (values.typecode, values.tobytes()))

    @classmethod
    def unpacked(cls, part: bytes) -> Timeline:
        """The reverse of `packed`."""
        return msgpack.decode(part, type=cls, dec_hook=lambda _, arguments: array(*arguments))

    def spans_of(self, trial_id: str) -> list[Span]:
        """In order. One that is still open reaches to the last record."""
        if trial_id in self._open:
            self._spans[trial_id][-1].end = self.seconds
        return self._spans.get(trial_id, [])

    @property
    def busy_s(self) -> float:
        """The length of all spans together."""
        return self._closed_s + sum(self.seconds - self._spans[name][-1].start for name in self._open)

    def observe(self, event: ev.Event, trial: Trial | None, reader: JournalReader) -> None:
        """`reader` has read up to the event, and no further."""
        if type(event) is ev.RunStarted:
            for trial_id in list(self._open):
                self._close(trial_id)
            self._counted_to = event.time
        elif self._counted_to is not None:
            self.seconds += max(event.time - self._counted_to, 0)
            self._counted_to = None if type(event) is ev.RunEnded else event.time
        if trial is not None:
            self._follow(event, trial)
            if trial.has_fallen_back and isinstance(event, ev.TrialEnded):
                results = reader.results_of(trial)
                for objective in self.objectives:
                    self.curves[objective.metric][trial.trial_id] = Curve.of(results, objective)

    def _follow(self, event: ev.Event, trial: Trial) -> None:
        if isinstance(event, ev.Reported):
            result = trial.progress.last
            for objective in self.objectives:
                if (value := objective.value(result)) is not None:
                    self.curves[objective.metric][trial.trial_id].add(event.index, result, value)
                    self.scored_at[trial.trial_id] = self.seconds
                    least = self._least.get(objective.metric, math.inf)
                    if objective.sign * value < least and (loss := objective.loss(result)) < least:
                        self._least[objective.metric] = loss
                        self.improvements[objective.metric].append((self.seconds, value))
        elif isinstance(event, ev.TrialRewound):
            for curves in self.curves.values():
                curves[trial.trial_id].keep(event.kept)
        elif isinstance(event, ev.TrialCloned):
            donor = (event.donor_id, event.donor_checkpoint, event.donor_results)
            self.clones.append(Cloning(trial.trial_id, event.checkpoint, *donor, trial.progress.results))
        elif isinstance(event, ev.TrialStarted):
            self._begin(trial.trial_id)
        elif isinstance(event, ev.TrialPaused | ev.TrialInterrupted | ev.TrialEnded):
            self._close(trial.trial_id)

    def _begin(self, trial_id: str) -> None:
        self._close(trial_id)
        lane = heapq.heappop(self._free_lanes) if self._free_lanes else self.lanes + 1
        self.lanes = max(self.lanes, lane)
        self._open[trial_id] = None
        self._spans.setdefault(trial_id, []).append(Span(self.seconds, self.seconds, lane))

    def _close(self, trial_id: str) -> None:
        if trial_id in self._open:
            del self._open[trial_id]
            span = self._spans[trial_id][-1]
            span.end = self.seconds
            self._closed_s += span.end - span.start
            heapq.heappush(self._free_lanes, span.lane)
