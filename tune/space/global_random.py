"""Makes users' functions repeatable when they draw from the global generators."""

from __future__ import annotations

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_one_at_a_time = threading.RLock()


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seeds `random` and `numpy.random`, and puts their states back afterwards."""
    generators = [(random.getstate, random.seed, random.setstate)]
    if (numpy := sys.modules.get("numpy")) is not None:
        generators.append((numpy.random.get_state, numpy.random.seed, numpy.random.set_state))
    with _one_at_a_time:
        states = [get_state() for get_state, _, _ in generators]
        for _, reseed, _ in generators:
            reseed(seed % 2**32)
        try:
            yield
        finally:
            for (_, _, set_state), state in zip(generators, states, strict=True):
                set_state(state)
