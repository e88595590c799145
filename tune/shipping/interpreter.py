"""Starts a new Python that can import what this one can."""

from __future__ import annotations

import os
import sys

LOADING_VARIABLE = "TUNE_LOADING_TRAINABLE"
"""Set while the user's modules are imported, so that a `tune.run` among them can refuse to recurse."""


def import_path() -> list[str]:
    """`sys.path`, for a process that may have another working directory."""
    return [os.path.abspath(entry) for entry in sys.path]


def python_command(module: str, function: str, descriptor: int, remark: str = "") -> list[str]:
    """Calls `function(descriptor)` with this Python's `sys.path`. `remark` shows in the list of processes."""
    loading = f"gc.disable(); import {module}; gc.freeze(); gc.enable()"  # It makes no garbage worth a look.
    code = f"import gc, sys; sys.path[:] = sys.argv[2:]; {loading}; {module}.{function}(int(sys.argv[1]))"
    flags = ["-" + "O" * sys.flags.optimize] if sys.flags.optimize else []
    return [
        sys.executable,
        *flags,
        "-c",
        f"{code}  # {remark}" if remark else code,
        str(descriptor),
        *import_path(),
    ]
