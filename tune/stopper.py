"""Ready-made conditions for `stop=`."""

from __future__ import annotations

import datetime
import math
import statistics
import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from tune.core.errors import ConfigError
from tune.core.ranking import Mode, Objective, parse_mode
from tune.core.result import ITERATION
from tune.core.stopper import Stopper, reaches, tightest
from tune.space.values import native

__all__ = [
    "CombinedStopper",
    "ExperimentPlateauStopper",
    "FunctionStopper",
    "MaximumIterationStopper",
    "Stopper",
    "TimeoutStopper",
    "TrialPlateauStopper",
]


def _number(name: str, value: Any, least: float = -math.inf) -> float:
    value = native(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or not value >= least:
        bound = f", {least} or more" if least > -math.inf else ""
        raise ConfigError(f"{name} must be a number{bound}, not {value!r}.")
    return value


def _count(name: str, value: Any, least: int) -> int:
    if (number := _number(name, value, least)) % 1 != 0:
        raise ConfigError(f"{name} must be a whole number, {least} or more, not {number!r}.")
    return int(number)


def _objective(metric: Any, mode: str) -> Objective:
    if not isinstance(metric, str) or not metric:
        raise ConfigError(f"A stopper's metric must name one result, such as 'loss', not {metric!r}.")
    return Objective(metric, parse_mode(mode))


def _spread(values: Any) -> float:
    return statistics.pstdev(values) if all(map(math.isfinite, values)) else math.inf


class FunctionStopper(Stopper):
    """Ends a trial when `function(trial_id, result)` is true."""

    def __init__(self, function: Callable[[str, dict[str, Any]], bool]) -> None:
        if not callable(function):
            raise ConfigError(f"FunctionStopper needs a function of (trial_id, result), not {function!r}.")
        self.function = function

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return bool(self.function(trial_id, result))


class MaximumIterationStopper(Stopper):
    """Ends a trial after `max_iter` steps."""

    def __init__(self, max_iter: int) -> None:
        self.max_iter = _count("max_iter", max_iter, 1)

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return reaches(result, self._limits())

    def _limits(self) -> dict[str, float]:
        return {ITERATION: self.max_iter}


class TrialPlateauStopper(Stopper):
    """Ends a trial when its last `num_results` values have a standard deviation below `std`.

    It waits for `grace_period` steps and, if `metric_threshold` is given, for a value at least that good
    by `mode`.
    """

    def __init__(
        self,
        metric: str,
        std: float = 0.01,
        num_results: int = 4,
        grace_period: int = 4,
        metric_threshold: float | None = None,
        mode: str | None = None,
    ) -> None:
        self.metric, self.mode = metric, mode
        self._objective = _objective(metric, mode or "min")
        self.std = _number("std", std, 0)
        self.num_results = _count("num_results", num_results, 2)
        self.grace_period = _count("grace_period", grace_period, 0)
        if metric_threshold is not None:
            metric_threshold = _number("metric_threshold", metric_threshold)
            if mode is None:
                raise ConfigError(
                    "metric_threshold needs mode='min' or mode='max', to say which side is good."
                )
        self.metric_threshold = metric_threshold
        self._recent: dict[str, deque[tuple[int, float]]] = {}

    def _begin_run(self, modes: Mapping[str, Mode]) -> None:
        self._recent.clear()

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        if self._objective.value(result) is None:
            return False
        recent = self._recent.setdefault(trial_id, deque(maxlen=self.num_results))
        loss = self._objective.loss(result)
        step = result.get(ITERATION, recent[-1][0] + 1 if recent else 1)
        while recent and recent[-1][0] >= step:  # The trial went back to a checkpoint.
            recent.pop()
        recent.append((step, loss))
        threshold = self.metric_threshold
        if threshold is not None and loss > self._objective.loss({self.metric: threshold}):
            return False
        is_due = step >= self.grace_period and len(recent) == self.num_results
        return is_due and _spread([value for _, value in recent]) < self.std


class ExperimentPlateauStopper(Stopper):
    """Ends the run when the `top` best results have a standard deviation of at most `std`.

    That must hold for `patience` results in a row. `mode` is by default the run's for that metric, or "min".
    """

    def __init__(
        self, metric: str, std: float = 0.001, top: int = 10, mode: str | None = None, patience: int = 0
    ) -> None:
        self.metric, self.mode = metric, mode
        self._objective = _objective(metric, mode or "min")
        self.std = _number("std", std, 0)
        self.top = _count("top", top, 2)
        self.patience = _count("patience", patience, 0)
        self._begin_run({})

    def _begin_run(self, modes: Mapping[str, Mode]) -> None:
        self._objective = _objective(self.metric, self.mode or modes.get(self.metric, "min"))
        self._best: dict[tuple[str, Any], float] = {}
        self._results_on_plateau = 0

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        if (loss := self._objective.loss(result)) < math.inf:
            # By trial and step, so that a step that is trained again counts once.
            self._best[trial_id, result.get(ITERATION, object())] = loss
            if len(self._best) > self.top:
                del self._best[max(self._best, key=self._best.__getitem__)]
            is_flat = len(self._best) == self.top and _spread(list(self._best.values())) <= self.std
            self._results_on_plateau = self._results_on_plateau + 1 if is_flat else 0
        return False

    def stop_all(self) -> bool:
        return self._results_on_plateau >= max(self.patience, 1)


class TimeoutStopper(Stopper):
    """Ends the run `timeout` seconds after it starts."""

    def __init__(self, timeout: float | datetime.timedelta) -> None:
        seconds = timeout.total_seconds() if isinstance(timeout, datetime.timedelta) else timeout
        self.timeout = _number("timeout", seconds, 0)
        self._deadline: float | None = None

    def _begin_run(self, modes: Mapping[str, Mode]) -> None:
        self._deadline = None

    def _is_time_budget(self) -> bool:
        return self.timeout < math.inf

    def stop_all(self) -> bool:
        if self._deadline is None:
            self._deadline = time.monotonic() + self.timeout
        return time.monotonic() >= self._deadline


class CombinedStopper(Stopper):
    """Stops when any of several stoppers would. Each of them sees every result."""

    def __init__(self, *stoppers: Stopper) -> None:
        if not stoppers or not all(isinstance(stopper, Stopper) for stopper in stoppers):
            raise ConfigError(
                "CombinedStopper takes stoppers as its arguments: CombinedStopper(first, second)."
            )
        self.stoppers = stoppers

    def _begin_run(self, modes: Mapping[str, Mode]) -> None:
        for stopper in self.stoppers:
            stopper._begin_run(modes)

    def _limits(self) -> dict[str, float]:
        return tightest(*(stopper._limits() for stopper in self.stoppers))

    def _is_time_budget(self) -> bool:
        return any(stopper._is_time_budget() for stopper in self.stoppers)

    def _watched_keys(self) -> list[Any]:
        return [key for stopper in self.stoppers for key in stopper._watched_keys()]

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        answers = [stopper(trial_id, result) for stopper in self.stoppers]
        return any(answers)

    def stop_all(self) -> bool:
        answers = [stopper.stop_all() for stopper in self.stoppers]
        return any(answers)
