"""Keeps model fits to one core, which is faster for small matrices and leaves the rest to the trials."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import scipy.linalg  # noqa: F401 (it has a BLAS of its own, which must be loaded to be found)
from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)  # Finding the libraries takes milliseconds.
_lock = threading.Lock()
_limit = ExitStack()
_users: list[None] = []


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A context in which numpy and SciPy compute on one thread.

    The setting is the whole process's. A searcher and a scheduler may overlap, so the last out restores it.
    """
    with _lock:
        if not _users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users.append(None)
    try:
        yield
    finally:
        with _lock:
            _users.pop()
            if not _users:
                _limit.close()
