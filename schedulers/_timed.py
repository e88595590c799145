"""What the schedulers that compare trials along a clock have in common."""

from __future__ import annotations

from tune.core.errors import did_you_mean
from tune.core.events import Event, Reported, TrialEnded
from tune.core.policy import RunContext
from tune.core.ranking import Objective
from tune.core.result import Result
from tune.core.scheduler import TrialScheduler
from tune.core.trial import FULLY_TRAINED, Trial
from tune.schedulers import _settings


class TimedScheduler(TrialScheduler):
    """Reads `time_attr` and the objectives from results, and says so if trials never report them."""

    def __init__(self, time_attr: str, metric: str | None, mode: str | None) -> None:
        super().__init__(metric, mode)
        self.time_attr = _settings.result_key("time_attr", time_attr)

    def setup(self, context: RunContext) -> None:
        super().setup(context)
        self._objectives = self._choose_objectives()
        self._has_read = False

    def observe(self, event: Event, trial: Trial | None) -> None:
        if self._has_read or trial is None:
            return
        if isinstance(event, Reported):
            self._has_read = self._scored_time(trial.last_result) is not None
        elif isinstance(event, TrialEnded) and event.reason in FULLY_TRAINED and trial.last_result:
            self.context.notify(self._unreadable(trial.last_result))

    def _choose_objectives(self) -> tuple[Objective, ...]:
        return (self.single_objective(),)

    def _time(self, result: Result) -> float | None:
        time = result.get(self.time_attr)
        return time if isinstance(time, int | float) and time == time else None

    def _scored_time(self, result: Result) -> float | None:
        """The time of a result that can be judged. NaN is a score; a missing metric is not."""
        for objective in self._objectives:
            if objective.value(result) is None:
                return None
        return self._time(result)

    def _unreadable(self, result: Result) -> str:
        needed = [self.time_attr, *(objective.metric for objective in self._objectives)]
        absent = next((key for key in needed if result.get(key) is None), None)
        return (
            f"{type(self).__name__} cannot compare trials: it needs numbers for "
            f"{' and '.join(map(repr, needed))} in one report."
            + (f" {absent!r} is missing.{did_you_mean(absent, result)}" if absent else "")
        )
