"""Finds the row that is most worth trying."""

from __future__ import annotations

from collections.abc import Callable, Container

import numpy as np

from tune.models.arrays import Array
from tune.models.gaussian_process import descend
from tune.search._encoding import Encoding, untried

Acquisition = Callable[[Array], Array]
"""How much each row is worth trying, on a log scale."""

_RANDOM_ROWS = 200
_ROUNDS = 3
_KEPT = 4
_SLOPE_STEP = 1e-5


def best_row(
    acquisition: Acquisition,
    encoding: Encoding,
    starts: Array,
    taken: Container[bytes],
    generator: np.random.Generator,
) -> Array | None:
    """Climbs from random rows and from around `starts`. None if it met no untried row."""
    rows = np.vstack(
        [
            encoding.rows(generator.random((_RANDOM_ROWS, encoding.width))),
            encoding.moves(starts, generator),
        ]
    )
    for climb in range(_ROUNDS):
        if climb:
            rows = np.vstack([rows, encoding.moves(rows, generator)])
        if not len(rows := untried(rows, taken)):
            return None
        rows = rows[np.argsort(-acquisition(rows), kind="stable")[:_KEPT]]
    if np.isfinite(encoding.counts).all():
        return np.array(rows[0])
    polished = [_polished(acquisition, encoding, row) for row in rows[:2]]
    rows = untried(np.vstack([rows[:1], encoding.rows(encoding.units(np.array(polished), generator))]), taken)
    return np.array(rows[np.argmax(acquisition(rows))])


def _polished(acquisition: Acquisition, encoding: Encoding, row: Array) -> Array:
    """Follows the slope along the continuous parameters."""
    free = np.flatnonzero(np.isinf(encoding.counts) & ~np.isnan(row))
    if not len(free):
        return row
    probes = np.tile(row, (len(free) + 1, 1))
    offsets = _SLOPE_STEP * np.eye(len(free) + 1, len(free), k=-1)

    def cost(position: Array) -> tuple[float, Array]:
        probes[:, free] = position + offsets
        costs = -acquisition(probes)
        return float(costs[0]), (costs[1:] - costs[0]) / _SLOPE_STEP

    probes[0, free] = descend(cost, row[free], [(0.0, 1.0)] * len(free))
    return np.array(probes[0])
