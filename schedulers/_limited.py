"""`max_t`, and what stands in for it when the user gives none."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Annotated, Any, Self

from msgspec import Meta

from tune.core.checks import Flag, Positive, checks_arguments, hint
from tune.schedulers._timed import TimedScheduler

ReductionFactor = Annotated[
    float, Meta(gt=1), hint("One trial in reduction_factor goes on at each rung; 2, 3 and 4 are usual.")
]


def plain_number(level: Fraction) -> float:
    """An int if it is whole. Rungs are worked out as fractions, so that none is lost to rounding."""
    return int(level) if level.denominator == 1 else float(level)


class LimitedScheduler(TimedScheduler):
    """Has a point on its clock at which a trial is fully trained."""

    _default_max_t = math.inf
    """Where this run's trials stop when there is no `max_t`."""

    @checks_arguments
    def __init__(
        self,
        time_attr: str,
        metric: str | None,
        mode: str | None,
        max_t: Annotated[Positive, hint("Leave it out to take the limit from stop.")] | None,
        stop_last_trials: Flag,
    ) -> None:
        super().__init__(time_attr, metric, mode)
        self.max_t = max_t
        self.stop_last_trials = stop_last_trials

    @property
    def _max_t(self) -> float:
        return self.max_t or self._default_max_t

    def limits(self) -> dict[str, float]:
        """`{time_attr: max_t}`, unless trials may run on."""
        return {self.time_attr: self._max_t} if self.stop_last_trials and self._max_t < math.inf else {}

    def _with_limit(self, stop: Mapping[str, float], stored: Mapping[str, Any]) -> Self:
        is_open = self.max_t is None or self._limit_is_default
        if not is_open or stored.get("max_t", self.max_t) == self.max_t:
            return self
        # A copy, since the user's object may serve another experiment next.
        kept = copy.copy(self)
        kept.max_t = stored["max_t"]
        kept._limit_is_default = stored["max_t"] is not None
        return kept

    def _limit_in(self, limits: Mapping[str, float]) -> float | None:
        limit = limits.get(self.time_attr, math.inf)
        return limit if 0 < limit < math.inf else None
