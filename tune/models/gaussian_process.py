"""Gaussian process regression over numbers, categories and time (Rasmussen and Williams, 2006)."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import lapack
from scipy.optimize import minimize

Array = NDArray[np.float64]
Kind = Literal["number", "category", "time"]

_JITTER = 1e-8


class GaussianProcess:
    """A Matérn 5/2 process with one length scale an input, which learns its settings from the data.

    `kinds` has an entry for each column. A number lies in about [0, 1]. A category is a code, and codes
    are either equal or not. A time, also scaled to about [0, 1], multiplies the kernel by
    `exp(-|t - t'| / scale)`, so that old results fade.
    """

    def __init__(self, kinds: Sequence[Kind]) -> None:
        self._kinds = list(kinds)
        self._times = [column for column, kind in enumerate(kinds) if kind == "time"]
        centres = [1.5 if kind == "category" else 0.35 * math.sqrt(max(len(kinds), 2)) for kind in kinds]
        self._prior_mean = np.log([*centres, 1.0, 0.01])
        self._prior_sd = np.array([*[1.0] * len(kinds), 1.0, 3.0])
        self._settings = self._prior_mean.copy()

    def fit(self, x: ArrayLike, y: ArrayLike) -> None:
        """`x` has a row for each finite value in `y`, which may have any scale. Refits start from the last."""
        self._x, values = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
        self._offset, self._scale = float(values.mean()), float(values.std()) or 1.0
        self._y = (values - self._offset) / self._scale
        bounds = [
            (mean - 4.5 * sd, mean + 4.5 * sd)
            for mean, sd in zip(self._prior_mean, self._prior_sd, strict=True)
        ]
        found = minimize(
            self._cost, self._settings, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 20}
        )
        self._settings = found.x
        self._cost(self._settings)

    def predict(self, x: ArrayLike) -> tuple[Array, Array]:
        """The mean and the standard deviation, without noise, at each row of `x`."""
        cross = self._kernel(self._gaps(np.asarray(x, dtype=float)), self._settings)[0]
        variance = math.exp(self._settings[-2]) - ((cross @ self._inverse) * cross).sum(axis=1)
        return self._offset + self._scale * (cross @ self._weights), self._scale * np.sqrt(
            np.maximum(variance, 1e-12)
        )

    def _gaps(self, x: Array) -> Array:
        gaps = np.abs(x.T[:, :, None] - self._x.T[:, None, :])
        for column, kind in enumerate(self._kinds):
            if kind == "category":
                gaps[column] = gaps[column] > 0
        return gaps

    def _kernel(self, gaps: Array, settings: Array) -> tuple[Array, Array]:
        """The covariances, and their derivatives by each log length scale."""
        scaled = gaps / np.exp(settings[:-2])[:, None, None]
        squares = scaled**2
        squares[self._times] = 0
        r = np.sqrt(5 * squares.sum(axis=0))
        decay = np.exp(settings[-2] - r - scaled[self._times].sum(axis=0))
        kernel = (1 + r + r * r / 3) * decay
        slopes = squares * (5 / 3 * (1 + r) * decay)
        slopes[self._times] = scaled[self._times] * kernel
        return kernel, slopes

    def _cost(self, settings: Array) -> tuple[float, Array]:
        kernel, slopes = self._kernel(self._gaps(self._x), settings)
        noise = math.exp(settings[-1])
        factor, _ = lapack.dpotrf(kernel + (noise + _JITTER) * np.eye(len(kernel)), lower=1)
        half, _ = lapack.dtrtri(factor, lower=1)
        self._inverse: Array = half.T @ half
        self._weights = self._inverse @ self._y
        pull = 0.5 * (self._inverse - np.outer(self._weights, self._weights))
        gradient = np.array(
            [*(slopes * pull).sum(axis=(1, 2)), (kernel * pull).sum(), noise * np.trace(pull)]
        )
        z = (settings - self._prior_mean) / self._prior_sd
        cost = 0.5 * self._y @ self._weights + np.log(np.diag(factor)).sum() + 0.5 * z @ z
        return float(cost), gradient + z / self._prior_sd
