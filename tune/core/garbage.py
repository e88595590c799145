"""Keeps Python's garbage collector from slowing imports down."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS = 100_000
_MANY = 5000


@contextmanager
def rarely_collecting() -> Iterator[None]:
    """A large library makes many objects that last, and the collector would go through them repeatedly."""
    usual = gc.get_threshold()[0]
    if not 0 < usual < _OBJECTS:  # Whoever has set that also sets it back.
        yield
        return
    gc.set_threshold(_OBJECTS)
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY and not gc.get_freeze_count():  # The second walks through them all.
            gc.freeze()  # With the next line, this makes all objects old without a pass over them.
            gc.unfreeze()
        if gc.get_threshold()[0] == _OBJECTS:
            gc.set_threshold(usual)
