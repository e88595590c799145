"""Whether a loss falls as one input rises, also where trials were trained for different lengths."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tune.models.arrays import Array, unit_ranks
from tune.models.crossing import Course

_TINY = 1e-9
_MOST_LEVELS = 40
_LASTING = 0.5
"""The share of a lead that must be left in the end."""


def falling_trend(x: Array, losses: Array, others: Array) -> float:
    """The evidence, in standard errors: a partial rank correlation, over its deviation under shuffling.

    `others` has a column for each other input, with NaN where it was not in use. Without them, an input that
    a search happened to move while it improved another would look like the cause.
    """
    count = len(losses)
    if count < 3:
        return 0.0
    ranks = [_ranks(column) for column in others.T]
    columns = np.column_stack([_ranks(x), _ranks(losses), *ranks, *(each**2 for each in ranks)])
    columns -= columns.mean(axis=0)
    freedom = count - 1
    # Terms are taken one by one, while they explain more than the best of so many useless ones would.
    least_gain = 1 - math.exp(-2 * max(math.log(2 * len(ranks) or 1), 1) / count)
    while ranks and freedom > count / 2:
        rest = _without(columns, 0)
        gains = _correlations(rest[:, 1], rest[:, 2:]) ** 2
        if gains.max() <= least_gain:
            break
        columns = _without(columns, 2 + int(gains.argmax()))
        freedom -= 1
    return -float(_correlations(columns[:, 0], columns[:, 1:2])[0]) * math.sqrt(freedom)


def earned_ranks(courses: Sequence[Course]) -> Array:
    """Ranks within (0, 1), lowest best, in which an early loss is never set against a later one.

    All trials are ranked at the first time when any stopped. At each later such time, those still training
    swap the ranks that they hold, by their losses there. So a stopped trial keeps the rank it had earned.
    """
    reached = np.array([course.reach for course in courses])
    ranks = (np.arange(len(courses)) + 0.5) / len(courses)
    for level in _levels(reached):
        if not len(rows := np.flatnonzero(reached >= level)):
            break
        losses = np.array([courses[row].at(level) for row in rows.tolist()])
        _, group, sizes = np.unique(losses, return_inverse=True, return_counts=True)
        held = np.sort(ranks[rows])
        ranks[rows] = (np.add.reduceat(held, np.cumsum(sizes) - sizes) / sizes)[group]  # Equals share theirs.
    return ranks


def lead_lasts(x: Array, finished: Sequence[Course]) -> bool:
    """Whether losses fall with `x` in the end, and at least half as steeply as they did at any time.

    A lead that has shrunk more was one of speed. It may be gone, or reversed, for the trials that were
    stopped. Each trial is compared with its own past, so it matters little which were let finish.
    """
    if len(finished) < 3 or not np.ptp(x):
        return False
    longest = max(course.times[-1] for course in finished)
    times = [math.inf, *(longest / 2**power for power in range(1, 9))]
    losses = np.array([[course.at(time) for course in finished] for time in times])
    if not np.isfinite(losses[0]).all():
        return False
    losses = losses[np.isfinite(losses).all(axis=1)]
    leads = (losses[:, :1] - losses) @ (x - x.mean())
    return bool(leads[0] > 0 and leads[0] >= _LASTING * leads.max())


def _levels(reached: Array) -> Array:
    if len(levels := np.unique(reached)) <= _MOST_LEVELS:
        return levels
    some = np.quantile(reached[np.isfinite(reached)], np.linspace(0, 1, _MOST_LEVELS), method="lower")
    return np.unique([*some, math.inf])


def _ranks(values: Array) -> Array:
    return unit_ranks(values) - 0.5


def _without(columns: Array, index: int) -> Array:
    """What is left of each column after its regression on one of them."""
    one = columns[:, index]
    return np.asarray(columns - np.outer(one, one @ columns) / max(float(one @ one), _TINY))


def _correlations(one: Array, columns: Array) -> Array:
    """0 where either does not vary."""
    scales = np.linalg.norm(one) * np.linalg.norm(columns, axis=0)
    return np.asarray(one @ columns / np.where(scales > _TINY, scales, math.inf))
