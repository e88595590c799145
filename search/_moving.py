"""Places a config from another search space in this one."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tune.models.arrays import Array
from tune.search._encoding import Column, Encoding
from tune.space.domains import Choice, Numeric, as_domain
from tune.space.paths import children, has_path, value_at
from tune.space.space import Point, Space
from tune.space.tree import conditional_options, holds_domain
from tune.space.values import identity_of, native

_FARTHEST = 10.0
"""How many ranges away a number can lie. Zero is this far below a range on a log scale."""


def moved(config: Mapping[str, Any], space: Space, encoding: Encoding) -> tuple[Array, Point]:
    """Where the config lies, which may be beyond a range, and the nearest point. Both lack what it lacks."""
    exact = space.encode(config)
    if space.is_complete(exact):
        return encoding.row(exact), exact
    row = np.full(encoding.width, np.nan)
    point: Point = {}
    for place, (parameter, column) in enumerate(zip(space.parameters, encoding.columns, strict=True)):
        if not parameter.is_active(point) or not has_path(config, parameter.path):
            continue
        value = native(value_at(config, parameter.path))
        found = exact.get(parameter.name)
        if found is None and column.is_ordered and _is_number(value):
            row[place], point[parameter.name] = _placed(value, column)
            continue
        if found is None and isinstance(parameter.domain, Choice):
            found = _option_like(value, parameter.domain)
        if found is not None:
            row[place] = column.entry(found)
            point[parameter.name] = found
    return row, point


def placed(config: Mapping[str, Any], space: Space, encoding: Encoding) -> Point:
    """The nearest point to a config that is to stand among the others.

    It lacks a number that is negative where the range is not: that is a code, as -1 is for no limit.
    """
    point = moved(config, space, encoding)[1]
    for item in space.parameters:
        if item.name in point and isinstance(item.domain, Numeric):
            value = native(value_at(config, item.path))
            if _is_number(value) and value < 0 <= item.domain.lower:
                del point[item.name]
    return point


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300


def _placed(number: float, column: Column) -> tuple[float, float]:
    """The entry of a number that the column may not offer, and the nearest value as a point holds it."""
    domain = column.domain
    if isinstance(domain, Choice):
        return _placed_among_options(number, domain, column)
    nearest = domain.nearest(number)
    if domain.lower <= number <= domain.upper:
        return column.entry(nearest), nearest
    if domain.log and number <= 0:
        return -_FARTHEST, nearest
    scale = math.log if domain.log else float
    ends = {scale(end): column.entry(end) for end in (domain.lower, domain.upper) if math.isfinite(end)}
    return _on_line(scale(number), ends), nearest


def _placed_among_options(number: float, choice: Choice, column: Column) -> tuple[float, float]:
    options = choice.categories
    if isinstance(options, range):
        index = min(max(round((number - options.start) / options.step), 0), len(options) - 1)
        indices = [0, len(options) - 1]
    else:
        indices = list(range(len(options)))
        index = min(indices, key=lambda each: abs(options[each] - number))
    return _on_line(number, {options[each]: column.entry(each) for each in indices}), index


def _on_line(number: float, entries: dict[float, float]) -> float:
    """Interpolates between the entries of some numbers, and goes straight on beyond them."""
    known = sorted(entries)
    if len(known) == 1:
        return entries[known[0]]
    above = min(max(int(np.searchsorted(known, number)), 1), len(known) - 1)
    low, high = known[above - 1 : above + 1]
    entry = entries[low] + (number - low) / (high - low) * (entries[high] - entries[low])
    return min(max(entry, -_FARTHEST), 1 + _FARTHEST)


def _option_like(value: Any, choice: Choice) -> int | None:
    """The option that the value would have come from, but for edits to the ranges and keys within it."""
    if isinstance(choice.categories, range):
        return None
    for index, option in enumerate(choice.categories):
        if _is_number(value) and _is_number(option) and option == value:  # Such as 1 and 1.0.
            return index
    likeness = {index: _likeness(option, value) for index, option in conditional_options(choice)}
    return max((index for index in likeness if likeness[index] > 0), key=likeness.__getitem__, default=None)


def _likeness(option: Any, value: Any) -> float:
    """How many of the option's parts the value has. Minus infinity if a name, such as a kind, differs."""
    if (domain := as_domain(option)) is not None:
        return float(not isinstance(domain, Numeric) or _is_number(native(value)))
    if holds_domain(option):
        found = dict(children(value))
        return sum(_likeness(part, found[key]) for key, part in children(option) if key in found)
    if identity_of(option) == identity_of(value):
        return 1.0
    return 0.0 if _is_number(option) else -math.inf
