"""Keeps model fits to one core, which is faster for small matrices and leaves the rest to the trials."""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager
from typing import Any

import scipy.linalg  # noqa: F401 (it has a BLAS of its own, which must be loaded to be found)
from threadpoolctl import ThreadpoolController


@functools.cache
def _controller() -> Any:
    return ThreadpoolController()  # Finding the libraries takes milliseconds.


def one_blas_thread() -> AbstractContextManager[object]:
    """A context in which numpy and SciPy compute on one thread."""
    limit: AbstractContextManager[object] = _controller().limit(limits=1, user_api="blas")
    return limit
