"""A mixture of kernels over numbers and categories, for the tree-structured Parzen estimator."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import ndtr, ndtri

from tune.models.arrays import Array, Mask


class ParzenEstimator:
    """One kernel on each row, over all columns together, and one that is flat.

    An `ordered` column lies in [0, 1]; any other holds the index of one of `counts` options. NaN marks an
    entry that is not there: a kernel is flat along it, and it adds nothing to a row's density.
    """

    def __init__(self, rows: Array, weights: Array, ordered: Mask, counts: Array) -> None:
        self._ordered = ordered
        self._counts = counts
        self._centres = np.vstack([rows, np.full((1, rows.shape[1]), np.nan)])
        weights = np.append(weights, weights.mean() if len(weights) else 1.0)
        self._weights = weights / weights.sum()
        present = ~np.isnan(rows)
        seen = np.maximum(present.sum(axis=0), 1)
        mean = np.where(present, rows, 0).sum(axis=0) / seen
        spread = np.sqrt(np.where(present, (rows - mean) ** 2, 0).sum(axis=0) / seen)
        # Scott's rule, kept wide enough to reach the next value and to leave a cluster.
        least = np.maximum(0.7 / (seen + 2), 0.5 / counts)
        self._widths = np.maximum(0.8 * spread * seen**-0.2, least)
        self._stray = np.minimum(1.5 * counts / (seen + np.minimum(counts, 1e9)), 0.9)
        """The chance that a kernel on an option gives a random one."""

    def sample(self, count: int, generator: np.random.Generator) -> Array:
        """Rows as points of the unit cube, in which an option has an equal share of its column."""
        centres = self._centres[generator.choice(len(self._centres), count, p=self._weights)]
        flat, draws = generator.random((2, *centres.shape))
        low = ndtr(-centres / self._widths)
        high = ndtr((1 - centres) / self._widths)
        numbers = centres + self._widths * ndtri(low + draws * (high - low))
        options = np.where(draws < self._stray, flat, (centres + 0.5) / self._counts)
        return np.asarray(np.where(np.isnan(centres), flat, np.where(self._ordered, numbers, options)))

    def log_density(self, rows: Array) -> Array:
        """Relative to the flat density."""
        terms = np.tile(np.log(self._weights), (len(rows), 1))
        for column in range(rows.shape[1]):
            entries = rows[:, column, None]
            centres = self._centres[:, column]
            if self._ordered[column]:
                width = self._widths[column]
                mass = (ndtr((1 - centres) / width) - ndtr(-centres / width)) * width * math.sqrt(2 * math.pi)
                term = -0.5 * ((entries - centres) / width) ** 2 - np.log(mass)
            else:
                stray = self._stray[column]
                term = np.where(
                    entries == centres, math.log(stray + (1 - stray) * self._counts[column]), math.log(stray)
                )
            np.add(terms, term, out=terms, where=~(np.isnan(entries) | np.isnan(centres)))
        peak = terms.max(axis=1)
        return np.asarray(peak + np.log(np.exp(terms - peak[:, None]).sum(axis=1)))
