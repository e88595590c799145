"""Shapes that a loss is likely to have across a space. A model learns a weight for each.

Each is a column, scaled so that its weight has a standard deviation of 1 before any result is known.
"""

from __future__ import annotations

import math

import numpy as np

from tune.models.arrays import Array, Mask

_SLOPES = 0.2
"""The variance of all slopes together, as a share of a kernel's."""
_BOWL = 2.0
_NEAR = 0.35
"""How much of a range still counts as near."""
_OTHER_OPTION = 0.6


def slopes_and_bowl(x: Array, ordered: Mask) -> Array:
    """A slope for each number, and last a bowl that rises at the ends of all ranges.

    In some spaces the ends are absurd, and in others the best lies in a corner. One weight for the whole
    bowl tells which after a few results, and a fixed toll on the ends cannot.
    """
    from_middle = 2 * x[:, ordered] - 1
    squares = from_middle * from_middle
    bowl = (squares * squares - 0.2).sum(axis=1) * math.sqrt(_BOWL / max(from_middle.shape[1], 1))
    return np.column_stack([from_middle * math.sqrt(3 * _SLOPES / max(x.shape[1], 1)), bowl])


def distance_from(centre: Array, x: Array, ordered: Mask) -> Array:
    """A hollow around `centre`. Each parameter adds to it only until it is far off."""
    gaps = x - centre
    parts = np.where(ordered, -np.expm1(-0.5 * (gaps / _NEAR) ** 2), _OTHER_OPTION * (gaps != 0))
    return np.asarray(parts.sum(axis=1) / math.sqrt(x.shape[1]))
