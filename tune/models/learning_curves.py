"""Estimates where stopped trials would have ended, from the curves of those that went further."""

from __future__ import annotations

import numpy as np

from tune.models.arrays import Array, Mask

_TYPICAL = 0.55
"""The quantile that stands for the trials that passed a level."""
_LASTING = 0.55
"""How much of an early lag is expected to last."""


def final_losses(latest: Array, is_final: Mask, curves: Array) -> Array:
    """`curves` has a row for each level of training and a column for each trial, with NaN for no result.

    From the last level down, trials that stopped at a level are set against those that passed it. One that
    was as good there as a typical one of those is taken to end as it did, and the others keep part of their
    distance from it. Distances are on a log scale above the best loss, on which curves run roughly
    side by side.
    """
    present = np.isfinite(curves)
    reached = np.where(is_final, len(curves), len(curves) - 1 - np.argmax(present[::-1], axis=0))
    best = min(latest.min(), curves[present].min())
    gaps = np.sort(latest[latest > best]) - best
    shift = gaps[(len(gaps) - 1) // 2] if len(gaps) else 1.0

    def scaled(losses: Array) -> Array:
        return np.asarray(np.log1p((losses - best) / shift))

    estimates = scaled(latest)
    for level in np.unique(reached)[-2::-1]:
        stopped = reached == level
        passed = (reached > level) & present[level]
        if passed.any():
            behind = scaled(curves[level, stopped]) - np.quantile(scaled(curves[level, passed]), _TYPICAL)
            estimates[stopped] = np.quantile(estimates[passed], _TYPICAL) + _LASTING * behind
        else:  # Nothing to compare with: all that is known is that they were stopped.
            estimates[stopped] = np.maximum(estimates[stopped], np.median(estimates[reached > level]))
    floor = estimates[reached == reached.max()].min()
    return np.where(is_final, latest, best + shift * np.expm1(np.clip(estimates, floor, 300)))
