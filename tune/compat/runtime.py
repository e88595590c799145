"""What `python -m tune.compat` and the stand-in's `ray.init` mean for the runs that follow."""

from __future__ import annotations

import functools
import os
from typing import Any

from tune.compat.notices import warn_of_no_effect

LAUNCHED_VARIABLE = "TUNE_COMPAT"
"""If set, `import tune` redirects Ray's imports, in workers too. The launcher itself sets it to 1."""

KEEP_THREADS_VARIABLE = "TUNE_KEEP_THREAD_LIMITS"
"""Makes trials keep the thread limits that they find in the environment, as they do in Ray."""

executor: Any = None
"""The one that `ray.init` chose, until `ray.shutdown`."""


def is_launched() -> bool:
    """Whether the launcher runs this script. Merely loading a launched trainable does not count."""
    return os.environ.get(LAUNCHED_VARIABLE) == "1"


def local_path(path: Any) -> Any:
    """Ray asks for a `file://` URI where it is given a relative path, so scripts have them."""
    return path.removeprefix("file://") if isinstance(path, str) and path.startswith("file:///") else path


def ray_executor(address: str) -> Any:
    from tune.spec.options import parse_option

    return parse_option("executor", {"type": "ray", "address": address})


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


def extend_api(module: Any) -> None:
    """Lets `run_experiments` take Ray's positional scheduler, and `concurrent`."""
    run_experiments = module.run_experiments

    @functools.wraps(run_experiments)
    def wrapper(experiments: Any, scheduler: Any = None, **options: Any) -> Any:
        if options.pop("concurrent", True) is False:
            warn_of_no_effect("run_experiments", "concurrent", "experiments share the machine")
        return run_experiments(experiments, scheduler=scheduler, **options)

    module.run_experiments = wrapper
