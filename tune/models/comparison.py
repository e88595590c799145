"""Intervals and ties for a few candidates that were scored on the same few seeds."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence

from scipy.special import fdtri, stdtrit

Losses = Mapping[int, float]
"""One candidate's finite losses, by seed."""

_ALPHA = 0.05
_ALIKE = 0.99
"""The quantile of the F distribution up to which two variances may be the same one."""


def half_widths(candidates: Sequence[Losses]) -> list[float]:
    """Of Student intervals that all hold at once (Bonferroni), and so also for whichever looks best."""
    variances = [statistics.variance(each.values()) if len(each) > 1 else math.nan for each in candidates]
    known = [variance for variance in variances if not math.isnan(variance)]
    return [
        _margin(own, statistics.fmean(known), len(losses), len(known) - 1, _ALPHA / (2 * len(candidates)))
        if len(losses) > 1
        else math.nan
        for losses, own in zip(candidates, variances, strict=True)
    ]


def gain_half_widths(gains: Sequence[Losses]) -> list[float]:
    """As `half_widths`, for each candidate's gains over one baseline, seed by seed.

    The baseline's noise is in all of them. Where it dominates, the others say nothing new about the variance,
    so no interval is narrower than that of a paired t test alone.
    """
    return [max(width, half_widths([own])[0]) for own, width in zip(gains, half_widths(gains), strict=True)]


def unbeaten(candidates: Sequence[Losses]) -> set[int]:
    """The indices of those that no other is shown to beat. Equals all stay with probability 1 - _ALPHA.

    The most clearly beaten goes first and the rest are tested afresh, so a hopeless candidate does not
    raise the bar for telling the others apart.
    """
    left = set(range(len(candidates)))
    while len(left) > 1:
        gaps = {
            (first, second): [
                loss - candidates[second][seed]
                for seed, loss in candidates[first].items()
                if seed in candidates[second]
            ]
            for first, second in itertools.permutations(sorted(left), 2)
        }
        variances = {pair: statistics.variance(values) for pair, values in gaps.items() if len(values) > 1}
        if not variances:
            break
        pooled = statistics.fmean(variances.values())
        strength, worse = max(
            (_strength(gaps[pair], variances[pair], pooled, len(left)), pair[0]) for pair in variances
        )
        if strength <= 1:
            break
        left.remove(worse)
    return left


def _strength(gaps: list[float], own: float, pooled: float, count: int) -> float:
    """A paired t statistic over its critical value."""
    gap = statistics.fmean(gaps)
    margin = _margin(own, pooled, len(gaps), count - 2, _ALPHA / (count * (count - 1)))
    if not margin:
        return math.inf if gap > 0 else 0.0
    return gap / margin


def _margin(own: float, pooled: float, size: int, others: int, tail: float) -> float:
    """How far a mean of `size` values strays to one side, with probability `tail`.

    Their `own` variance is a poor guess from five seeds, and too small for a winner that missed its bad
    ones. The one `pooled` with some `others` is wrong when candidates differ in noise. So this takes the mean
    of the two, with Satterthwaite's degrees of freedom, less whatever is too large to be the same variance.
    """
    if own and others:
        pooled = min(pooled, own * float(fdtri(others * (size - 1), size - 1, _ALIKE)))
    borrowed = 0.5 / (others + 1)
    freedom = (size - 1) / ((0.5 + borrowed) ** 2 + others * borrowed**2)
    return float(stdtrit(freedom, 1 - tail)) * math.sqrt((own + pooled) / 2 / size)
