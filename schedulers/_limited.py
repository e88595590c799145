"""`max_t`, and what stands in for it when the user gives none."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping
from typing import Any, Self

from tune.schedulers import _settings
from tune.schedulers._timed import TimedScheduler


class LimitedScheduler(TimedScheduler):
    """Has a point on its clock at which a trial is fully trained."""

    def __init__(
        self,
        time_attr: str,
        metric: str | None,
        mode: str | None,
        max_t: float | None,
        stop_last_trials: bool,
    ) -> None:
        super().__init__(time_attr, metric, mode)
        hint = "Leave it out to take the limit from stop."
        self.max_t = None if max_t is None else _settings.number("max_t", max_t, above=0, hint=hint)
        self.stop_last_trials = _settings.flag("stop_last_trials", stop_last_trials)

    def limits(self) -> dict[str, float]:
        """`{time_attr: max_t}`, unless trials may run on."""
        return {self.time_attr: self.max_t} if self.stop_last_trials and self.max_t is not None else {}

    def _with_limit(self, stop: Mapping[str, float], stored: Mapping[str, Any]) -> Self:
        is_open = self.max_t is None or self._limit_is_default
        if not is_open or stored.get("max_t", self.max_t) == self.max_t:
            return self
        # A copy, since the user's object may serve another experiment next.
        kept = copy.copy(self)
        kept.max_t, kept._limit_is_default = stored["max_t"], stored["max_t"] is not None
        return kept

    def _limit_in(self, limits: Mapping[str, float]) -> float | None:
        limit = limits.get(self.time_attr, math.inf)
        return limit if 0 < limit < math.inf else None
