"""The one comparator: NaN and missing values rank last, in both modes."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping
from typing import Any, Literal

import msgspec

from tune.core.errors import ConfigError, did_you_mean
from tune.core.result import lookup

Mode = Literal["min", "max"]

_MODES: dict[str, Mode] = {
    **dict.fromkeys(("min", "minimize", "minimise", "minimum"), "min"),
    **dict.fromkeys(("max", "maximize", "maximise", "maximum"), "max"),
}


def parse_mode(mode: object) -> Mode:
    if (parsed := _MODES.get(str(mode).strip().lower())) is None:
        raise ConfigError(f"mode must be 'min' or 'max', not {mode!r}.{did_you_mean(mode, ('min', 'max'))}")
    return parsed


class Objective(msgspec.Struct, frozen=True):
    """A metric, and which way is better."""

    metric: str
    mode: Mode

    def value(self, result: Mapping[str, Any]) -> float | None:
        """The metric in a result, or None if it is missing or no number."""
        value = lookup(result, self.metric)
        return value if isinstance(value, int | float) else None

    def loss(self, result: Mapping[str, Any]) -> float:
        """A sort key, lowest first. It is `math.inf` for NaN and missing values, and for nothing else."""
        value = self.value(result)
        if value is None or value != value:
            return math.inf
        return min(value if self.mode == "min" else -value, sys.float_info.max)
