"""Whether a loss falls as one input rises, once what the other inputs explain is set aside."""

from __future__ import annotations

import math

import numpy as np

from tune.models.arrays import Array, unit_ranks

_TINY = 1e-9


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
