"""A short descent within bounds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

Array = NDArray[np.float64]


def descend(
    cost: Callable[[Array], tuple[float, Array]], start: Array, bounds: Sequence[tuple[float, float]]
) -> Array:
    """`cost` gives a value and its gradient. The answer is rough, as the next result will move it anyway."""
    settings: Any = {"jac": True, "method": "L-BFGS-B", "bounds": bounds}
    options: Any = {"maxiter": 15, "maxfun": 25, "ftol": 1e-4, "gtol": 0.02}
    return np.asarray(minimize(cost, start, options=options, **settings).x)
