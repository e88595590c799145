"""Checks of schedulers' settings, whose errors name the setting and the fix."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

from tune.core.errors import ConfigError
from tune.space.values import native


def number(
    name: str,
    value: Any,
    *,
    above: float = -math.inf,
    at_least: float = -math.inf,
    at_most: float = math.inf,
    hint: str = "",
) -> float:
    """A finite number within the bounds, as a Python int or float."""
    value = native(value)
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
    if is_number and value > above and at_least <= value <= at_most:
        checked: float = value
        return checked
    bounds = {"above": above, "of at least": at_least, "at most": at_most}
    wanted = " and".join(f" {words} {bound:g}" for words, bound in bounds.items() if math.isfinite(bound))
    raise ConfigError(f"{name} must be a number{wanted}, not {value!r}. {hint}".rstrip())


def count(name: str, value: Any) -> int:
    checked = number(name, value, at_least=1)
    if checked != int(checked):
        raise ConfigError(f"{name} must be a whole number, not {checked!r}.")
    return int(checked)


def flag(name: str, value: Any) -> bool:
    if native(value) not in (True, False):
        raise ConfigError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def result_key(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value:
        raise ConfigError(
            f"{name} must name a key of the results, such as 'training_iteration', not {value!r}."
        )
    return value


def reduction_factor(value: Any) -> float:
    hint = "One trial in reduction_factor goes on at each rung; 2, 3 and 4 are usual."
    return number("reduction_factor", value, above=1, hint=hint)


def exact(value: float) -> Fraction:
    """The number as it was written, so that no rung is lost to rounding."""
    return Fraction(repr(value))


def plain(value: Fraction) -> float:
    return int(value) if value.denominator == 1 else float(value)
