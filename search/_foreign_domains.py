"""Domains that other libraries' spaces have, and ours do not."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

from tune.core.errors import ConfigError
from tune.space.domains import Choice, Domain, Numeric, Stepped
from tune.space.values import fingerprint, native

_MOST_LISTED = 2000
_FINEST = 2**52


class WeightedChoice(Choice):
    """A choice whose random draws favour some options."""

    def __init__(self, options: Iterable[Any], weights: Iterable[float]) -> None:
        super().__init__("choice", [native(option) for option in options])
        self.weights = [float(weight) for weight in weights]
        self._ends = list(itertools.accumulate(self.weights))

    def from_unit(self, unit: float) -> int:
        return min(bisect.bisect_right(self._ends, unit * self._ends[-1]), self.count - 1)


def mapped(name: str, domain: Domain, function: Callable[[Any], Any]) -> Domain:
    """The values of `function` over a domain, as in `2 ** x`."""
    if isinstance(domain, Choice):
        return Choice("choice", [native(function(option)) for option in domain.categories])
    if isinstance(domain, Stepped) and domain.count <= _MOST_LISTED and not domain.log:
        values = (native(function(domain.value_at(index))) for index in range(domain.count))
        return Choice("choice", list({fingerprint(value): value for value in values}.values()))
    assert isinstance(domain, Numeric)
    return _Monotone(name, lambda unit: native(function(domain.from_unit(unit))))


class _Monotone(Numeric):
    """Numbers that only rise or only fall along [0, 1], so that a value leads back to its position."""

    def __init__(self, name: str, at: Callable[[float], float]) -> None:
        super().__init__("mapped", (name,))
        values = [at(index / 64) for index in range(65)]
        if not all(isinstance(value, int | float) for value in values) or sorted(values) not in (
            values,
            values[::-1],
        ):
            raise ConfigError(
                f"The expression for {name!r} must be a number that only rises or only falls with its "
                "parameter. Search the parameter itself, and compute the rest with tune.sample_from."
            )
        self._at = at if values[0] <= values[-1] else lambda unit: at(1 - unit)
        self.lower, self.upper = min(values), max(values)
        self.integer = all(isinstance(value, int) for value in values)

    def from_unit(self, unit: float) -> float:
        return self._at(min(max(unit, 1e-4), 1 - 1e-4))

    def to_unit(self, value: float) -> float:
        first, last = (
            find(range(_FINEST), value, key=lambda index: self._at(index / _FINEST))
            for find in (bisect.bisect_left, bisect.bisect_right)
        )
        return (first + last) / 2 / _FINEST

    def nearest(self, value: float) -> float:
        value = min(max(value, self.lower), self.upper)
        return math.floor(value + 0.5) if self.integer else float(value)
