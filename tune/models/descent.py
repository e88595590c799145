"""A short descent within bounds."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import minimize

from tune.models.arrays import Array


def descend(
    cost: Callable[[Array], tuple[float, Array]], start: Array, bounds: Sequence[tuple[float, float]]
) -> Array:
    """`cost` gives a value and its gradient. The answer is rough, as the next result will move it anyway."""
    options: Any = {"maxiter": 15, "maxfun": 25, "ftol": 1e-4, "gtol": 0.02}
    return np.asarray(minimize(cost, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x)
