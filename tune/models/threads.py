"""Keeps model fits to one core, which is faster for small matrices and leaves the rest to the trials."""

from __future__ import annotations

import functools
from typing import Any

import scipy.linalg  # noqa: F401 (it has a BLAS of its own, which must be loaded to be found)
from threadpoolctl import ThreadpoolController

_controller = functools.cache(ThreadpoolController)  # Finding the libraries takes milliseconds.


def one_blas_thread() -> Any:
    """A context in which numpy and SciPy compute on one thread."""
    return _controller().limit(limits=1, user_api="blas")
