"""Intervals and ties for a few candidates that were scored on the same few seeds."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Mapping, Sequence

from scipy.special import fdtri, stdtrit

Losses = Mapping[int, float]
"""One candidate's finite losses, by seed."""

ALPHA = 0.05
_ALIKE = 0.99
"""The quantile of the F distribution up to which two variances may be the same one."""


def half_widths(candidates: Sequence[Losses]) -> list[float]:
    """Of Student intervals that all hold at once (Bonferroni), and so also for whichever looks best."""
    level = 1 - ALPHA / (2 * len(candidates))
    return [
        float(stdtrit(len(losses) - 1, level)) * statistics.stdev(losses.values()) / math.sqrt(len(losses))
        if len(losses) > 1
        else math.nan
        for losses in candidates
    ]


def unbeaten(candidates: Sequence[Losses]) -> set[int]:
    """The indices of those that no other is shown to beat. Equals all stay with probability 1 - ALPHA.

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
    """A paired t statistic over its critical value.

    A pair's own variance is a poor guess from five seeds, and the pooled one is wrong when candidates differ
    in noise. So this takes their mean, with Satterthwaite's degrees of freedom, and leaves out whatever of
    the pooled one is too large to be the pair's.
    """
    freedom, others = len(gaps) - 1, count - 2
    if own and others:
        pooled = min(pooled, own * float(fdtri(others * freedom, freedom, _ALIKE)))
    borrowed = 0.5 / (others + 1)
    freedom_in_all = freedom / ((0.5 + borrowed) ** 2 + others * borrowed**2)
    critical = float(stdtrit(freedom_in_all, 1 - ALPHA / (count * (count - 1))))
    gap, error = statistics.fmean(gaps), math.sqrt((own + pooled) / 2 / len(gaps))
    if not error:
        return math.inf if gap > 0 else 0.0
    return gap / (error * critical)
