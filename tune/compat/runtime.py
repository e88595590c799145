"""What `python -m tune.compat` and the stand-in's `ray.init` mean for the runs that follow."""

from __future__ import annotations

import os
from typing import Any

LAUNCHED_VARIABLE = "TUNE_COMPAT"
"""If set, `import tune` redirects Ray's imports, in workers too. The launcher itself sets it to 1."""

KEEP_THREADS_VARIABLE = "TUNE_KEEP_THREAD_LIMITS"
"""Makes trials keep the thread limits that they find in the environment, as they do in Ray."""

executor: Any = None
"""The one that `ray.init` chose, until `ray.shutdown`."""


def is_launched() -> bool:
    """Whether the launcher runs this script. Merely loading a launched trainable does not count."""
    return os.environ.get(LAUNCHED_VARIABLE) == "1"


def ray_executor(address: str) -> Any:
    """For the cluster at this address. It needs Ray installed."""
    from tune.executors import RayExecutor

    return RayExecutor(address)


def address_in_force(address: str | None = None) -> str | None:
    """None stands for this machine."""
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


def with_default_executor(options: dict[str, Any]) -> dict[str, Any]:
    """That of `ray.init` or `RAY_ADDRESS`, unless the options have their own."""
    if options.get("executor") is not None:
        return options
    if executor is None and is_launched() and (address := address_in_force()):
        return options | {"executor": ray_executor(address)}
    return options if executor is None else options | {"executor": executor}
