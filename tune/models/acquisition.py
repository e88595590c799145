"""What a trial is worth, given a normal belief about each of its losses. All on a log scale."""

from __future__ import annotations

import math

import numpy as np
from scipy.special import erfcx, ndtr

from tune.models.arrays import Array

_PEAK = 1 / math.sqrt(2 * math.pi)
_TARGETS = 128
_MARGIN = 1.4


def log_expected_improvement(mean: Array, sd: Array, best: float | Array) -> Array:
    """It keeps a slope where the improvement itself would round to 0 (Ament et al., 2023)."""
    z = (best - mean) / sd
    size = np.minimum(np.abs(z), 1e3)
    tail = -0.5 * size**2 + np.log(_PEAK - 0.5 * size * erfcx(size / math.sqrt(2)))
    # The improvement at z is that at -z, plus z.
    return np.asarray(np.log(sd) + np.where(z > 0, np.log(np.maximum(z, 1e-300) + np.exp(tail)), tail))


def non_dominated(losses: Array) -> Array:
    """The distinct rows that no other row beats."""
    front = []
    rest = losses[np.lexsort(losses.T[::-1])]
    while len(rest):
        front.append(rest[0])
        rest = rest[(rest < rest[0]).any(axis=1)]
    return np.array(front)


def improvement_targets(losses: Array, generator: np.random.Generator) -> tuple[Array, Array]:
    """Points just beyond the Pareto front of `losses`, and the volume that each stands for.

    The expected gain in hypervolume is the sum, over these, of the volume times the chance of beating it.
    They lie on random rays from the reference point, so any number of objectives costs the same.
    """
    front = non_dominated(losses)
    objectives = losses.shape[1]
    ideal = front.min(axis=0)
    # Nobody has said how bad is too bad. So each call is strict on one objective and lax on the others,
    # and over many calls every stretch of the front gets close attention.
    span = np.ptp(losses, axis=0)
    strict = generator.integers(objectives)
    span[strict] = (
        np.quantile(losses[:, strict], generator.uniform(0.05, 0.6)) - ideal[strict] or 0.01 * span[strict]
    )
    span = _MARGIN * np.where(span > 0, span, 1.0)
    gains = 1 - (front - ideal) / span
    rays = np.abs(generator.standard_normal((_TARGETS, objectives))) + 1e-9
    rays /= np.linalg.norm(rays, axis=1, keepdims=True)
    reached = np.maximum((gains[None] / rays[:, None]).min(axis=2).max(axis=1), 0)
    beyond = np.exp(generator.uniform(math.log(0.0005), math.log(0.5), _TARGETS))
    radii = reached + beyond
    targets = ideal + span * (1 - rays * radii[:, None])
    # A best value that several trials share is probably a floor, as the size of the smallest model is.
    is_floor = (losses == ideal).sum(axis=0) >= 3
    hope = np.where(((targets < ideal) & is_floor).any(axis=1), 0.02, 1.0)
    return targets, hope * beyond * radii ** (objectives - 1)


def log_hypervolume_gain(beliefs: list[tuple[Array, Array]], targets: Array, volumes: Array) -> Array:
    """`beliefs` has the means and standard deviations for each objective, on the scale of `targets`."""
    chances = np.ones((len(beliefs[0][0]), len(targets)))
    for column, (mean, sd) in enumerate(beliefs):
        chances *= ndtr((targets[:, column] - mean[:, None]) / sd[:, None])
    return np.asarray(np.log(chances @ volumes + 1e-300))
