"""Makes users' functions repeatable when they draw from the global generators."""

from __future__ import annotations

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_one_at_a_time = threading.RLock()


@contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seeds `random` and `numpy.random`, and puts their states back afterwards."""
    with _one_at_a_time, ExitStack() as afterwards:
        afterwards.callback(random.setstate, random.getstate())
        random.seed(seed % 2**32)
        if (numpy := sys.modules.get("numpy")) is not None:
            afterwards.callback(numpy.random.set_state, numpy.random.get_state())
            numpy.random.seed(seed % 2**32)
        yield
