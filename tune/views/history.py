"""What only a pass over the whole journal tells: curves, who ran when, and who was cloned from whom."""

from __future__ import annotations

import math
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tune.core import events as ev
from tune.core.lineage import Lineage, Schedule
from tune.core.ranking import Objective
from tune.core.result import ITERATION, Result
from tune.core.trial import Trial
from tune.storage.reader import JournalReader


def events_so_far(reader: JournalReader) -> Iterator[tuple[ev.Event, Trial | None]]:
    """Those that `reader` has seen, again. A running experiment has more by now."""
    again = reader.again()
    for entry in again.read():
        if again.size > reader.size:
            return
        yield entry


def schedule_of(reader: JournalReader, trial: Trial) -> Schedule:
    """The configs that led to its last result."""
    return Lineage(events_so_far(reader)).schedule(trial.trial_id)


@dataclass
class Curve:
    """One trial's values of one metric."""

    indices: array[int] = field(default_factory=lambda: array("q"))
    """Each value's place among the trial's results."""
    steps: array[float] = field(default_factory=lambda: array("d"))
    values: array[float] = field(default_factory=lambda: array("d"))

    def add(self, index: int, result: Result, value: float) -> None:
        step = result[ITERATION]
        self.indices.append(index)
        self.steps.append(step if isinstance(step, int | float) and math.isfinite(step) else index + 1)
        self.values.append(value)

    def keep(self, results: int) -> None:
        while self.indices and self.indices[-1] >= results:
            for column in (self.indices, self.steps, self.values):
                column.pop()


@dataclass(slots=True)
class Stint:
    """One attempt's time on a worker, in seconds for which the experiment had run."""

    trial_id: str
    start: float
    end: float


class History:
    def __init__(self, reader: JournalReader, objectives: Sequence[Objective]) -> None:
        self._objectives = objectives
        self.curves: dict[str, defaultdict[str, Curve]] = {
            objective.metric: defaultdict(Curve) for objective in objectives
        }
        """By metric and trial id."""
        self.stints: list[Stint] = []
        self.clones: list[tuple[ev.TrialCloned, int]] = []
        """Each with the number of results that the cloned trial had by then."""
        self.records: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
        """By metric, the time and the value of each result that beat all before it."""
        self._least: dict[str, float] = {}
        self.scored_at: dict[str, float] = {}
        self.seconds = 0.0
        """How long it has run, without the breaks before resumes."""
        self._running: dict[str, Stint] = {}
        previous = 0.0
        for event, trial in events_so_far(reader):
            if isinstance(event, ev.RunStarted):
                self._close(*self._running)
            else:
                self.seconds += max(event.time - previous, 0)
            previous = event.time
            if trial is not None:
                self._follow(event, trial)
        self._close(*self._running)
        for trial in reader.state.trials:
            if trial.has_fallen_back:
                self._draw_again(trial, reader.results_of(trial))

    def _draw_again(self, trial: Trial, results: Sequence[Result]) -> None:
        for objective in self._objectives:
            curve = self.curves[objective.metric][trial.trial_id] = Curve()
            for index, result in enumerate(results):
                if (value := objective.value(result)) is not None:
                    curve.add(index, result, value)

    def _follow(self, event: ev.Event, trial: Trial) -> None:
        name = trial.trial_id
        if isinstance(event, ev.Reported):
            for objective in self._objectives:
                if (value := objective.value(trial.last_result)) is not None:
                    self.curves[objective.metric][name].add(event.index, trial.last_result, value)
                    self.scored_at[name] = self.seconds
                    loss = objective.loss(trial.last_result)
                    if loss < self._least.get(objective.metric, math.inf):
                        self._least[objective.metric] = loss
                        self.records[objective.metric].append((self.seconds, value))
        elif isinstance(event, ev.TrialRewound):
            for curves in self.curves.values():
                curves[name].keep(event.kept)
        elif isinstance(event, ev.TrialCloned):
            self.clones.append((event, trial.progress.results))
        elif isinstance(event, ev.TrialStarted):
            self._running[name] = Stint(name, self.seconds, self.seconds)
            self.stints.append(self._running[name])
        elif isinstance(event, ev.TrialPaused | ev.TrialInterrupted | ev.TrialEnded):
            self._close(name)

    def _close(self, *trial_ids: str) -> None:
        for trial_id in trial_ids:
            if (stint := self._running.pop(trial_id, None)) is not None:
                stint.end = self.seconds
