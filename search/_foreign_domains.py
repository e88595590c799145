"""Domains that other libraries' spaces have, and ours do not."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

from tune.core.errors import ConfigError
from tune.space import constructors
from tune.space.domains import Choice, Continuous, Domain, Function, Numeric, Stepped
from tune.space.tree import children, holds_domain, rebuilt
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
        return _one_of(list({fingerprint(value): value for value in values}.values()))
    assert isinstance(domain, Numeric)
    monotone = _Monotone(name, lambda unit: native(function(domain.from_unit(unit))))
    return _even_range(monotone) or monotone


def _one_of(values: list[Any]) -> Domain:
    """Evenly spaced whole numbers keep their order, which a library would not see in a list of options."""
    if len(values) > 1 and all(type(value) is int for value in values):
        first, second, *_ = ordered = sorted(values)
        steps = range(first, ordered[-1] + 1, second - first)
        if len(steps) == len(ordered) and list(steps) == ordered:
            return constructors.randint(first, steps.stop) if steps.step == 1 else constructors.choice(steps)
    return Choice("choice", values)


def _even_range(monotone: _Monotone) -> Domain | None:
    """The uniform or log-uniform range that it is, as `10 ** x` is one, if any."""
    if monotone.integer or not -math.inf < monotone.lower < monotone.upper < math.inf:
        return None
    bounds = [float(f"{bound:.13g}") for bound in (monotone.lower, monotone.upper)]
    for make in (constructors.uniform, constructors.loguniform)[: 2 if bounds[0] > 0 else 1]:
        even = make(*bounds)
        assert isinstance(even, Continuous)
        units = (index / 17 for index in range(1, 17))
        if all(abs(even.to_unit(monotone.from_unit(unit)) - unit) < 1e-9 for unit in units):
            return even
    return None


def storable(part: Any) -> Any:
    """A space as the journal can hold it: any other expression stands as a `sample_from` that draws it."""
    if isinstance(part, _Monotone):
        return Function(_Expression(part))
    if isinstance(part, Choice) and type(part.categories) is list and holds_domain(part.categories):
        return Choice("choice", storable(part.categories))
    if isinstance(part, Domain) or not holds_domain(part):
        return part
    return rebuilt(part, [storable(item) for _, item in children(part)])


class _Expression:
    def __init__(self, domain: _Monotone) -> None:
        self._domain = domain

    def __call__(self) -> Domain:
        return self._domain

    def __repr__(self) -> str:
        return (
            f"an expression, mostly {self._domain.from_unit(0.05):.4g} to {self._domain.from_unit(0.95):.4g}"
        )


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
