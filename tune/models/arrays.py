"""The array types of the models, ranks and distances."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


def unit_ranks(values: Array) -> Array:
    """Ranks within (0, 1). Equal values share one, and NaN gets 0.5."""
    known = np.sort(values[~np.isnan(values)])
    places = np.searchsorted(known, values, "left") + np.searchsorted(known, values, "right")
    return np.where(np.isnan(values), 0.5, places / (2 * len(known) or 1))


def squared_distances(first: Array, second: Array) -> Array:
    """Between each row of the first and each of the second."""
    lengths = np.add.outer((first * first).sum(axis=1), (second * second).sum(axis=1))
    return np.asarray(np.maximum(lengths - 2 * first @ second.T, 0))
