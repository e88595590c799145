"""Finding the untried row that a model likes best."""

from __future__ import annotations

from collections.abc import Callable, Container

import numpy as np

from tune.models.arrays import Array
from tune.models.descent import descend
from tune.search._encoding import Encoding

Acquisition = Callable[[Array], Array]
"""How much each row is worth trying, on a log scale."""

_RANDOM_ROWS = 200
_MOVES = 50
_ROUNDS = 3
_KEPT = 4
_SLOPE_STEP = 1e-5


def untried(rows: Array, taken: Container[bytes]) -> Array:
    """Each of the rows that is not taken, once."""
    keys = np.ascontiguousarray(rows).view(f"V{rows.itemsize * rows.shape[1]}").ravel().tolist()
    return rows[list({key: index for index, key in enumerate(keys) if key not in taken}.values())]


def moves(encoding: Encoding, rows: Array, each: int, generator: np.random.Generator) -> Array:
    """Rows that differ from these in one parameter or a few, by steps of many sizes."""
    units = encoding.units(np.repeat(rows, each, axis=0), generator)
    count, width = units.shape
    moved = generator.random(units.shape) < 0.5 * generator.random((count, 1)) ** 2
    moved[np.arange(count), generator.integers(width, size=count)] = True
    steps = generator.standard_normal(units.shape) * np.exp(generator.uniform(-4.5, -1, (count, 1)))
    steps += np.sign(steps) / encoding.counts  # At least to the next value.
    changed = np.where(encoding.ordered, units + steps, generator.random(units.shape))
    return encoding.rows(np.where(moved, changed, units))


def nearby(
    encoding: Encoding, row: Array, taken: Container[bytes], generator: np.random.Generator
) -> Array | None:
    """An untried row close to this one, if a few moves find any."""
    found = untried(moves(encoding, row[None], _MOVES, generator), taken)
    return found[0] if len(found) else None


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
            moves(encoding, starts, _MOVES, generator),
        ]
    )
    for climb in range(_ROUNDS):
        if climb:
            rows = np.vstack([rows, moves(encoding, rows, _MOVES, generator)])
        if not len(rows := untried(rows, taken)):
            return None
        rows = rows[np.argsort(-acquisition(rows), kind="stable")[:_KEPT]]
    if not encoding.continuous.any():
        return np.array(rows[0])
    polished = [_polished(acquisition, encoding, row) for row in rows[:2]]
    rows = untried(np.vstack([rows[:1], encoding.rows(encoding.units(np.array(polished), generator))]), taken)
    return np.array(rows[np.argmax(acquisition(rows))])


def _polished(acquisition: Acquisition, encoding: Encoding, row: Array) -> Array:
    """Follows the slope along the continuous parameters."""
    free = np.flatnonzero(encoding.continuous & ~np.isnan(row))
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
