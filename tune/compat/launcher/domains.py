"""The domains whose bounds Ray Tune reads in another way."""

from __future__ import annotations

from tune.space import constructors
from tune.space.domains import Domain


def uniform(lower: float, upper: float) -> Domain:
    """A float between two bounds, which may be equal or come in either order."""
    if lower == upper:
        return constructors.choice([float(lower)])
    return constructors.uniform(min(lower, upper), max(lower, upper))


def loguniform(lower: float, upper: float, base: float = 10) -> Domain:
    """Like `uniform`, even on a log scale."""
    if lower == upper:
        return uniform(lower, upper)
    return constructors.loguniform(min(lower, upper), max(lower, upper), base)


def qrandint(lower: int, upper: int, q: int = 1) -> Domain:
    """An int multiple of `q` from `lower` to `upper`. With `q=1`, `upper` is left out."""
    return constructors.randint(lower, upper) if q == 1 else constructors.qrandint(lower, upper, q)


def qlograndint(lower: int, upper: int, q: int = 1, base: float = 10) -> Domain:
    """Like `qrandint`, even on a log scale."""
    if q == 1:
        return constructors.lograndint(lower, upper, base)
    return constructors.qlograndint(lower, upper, q, base)
