"""The array types of the models, and ranks."""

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
