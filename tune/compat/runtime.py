"""What `python -m tune.compat` and the stand-in's `ray.init` mean for the runs that follow."""

from __future__ import annotations

import os
from typing import Any

LAUNCHED_VARIABLE = "TUNE_COMPAT"
"""Set for the script and its trials, so that `import tune` in a worker redirects Ray's imports too."""

executor: Any = None
"""The one that `ray.init` chose, until `ray.shutdown`."""


def is_launched() -> bool:
    return LAUNCHED_VARIABLE in os.environ


def ray_executor(address: str) -> Any:
    from tune.spec.options import parse_option

    return parse_option("executor", {"type": "ray", "address": address})


def address_in_force(address: str | None = None) -> str | None:
    """None stands for this machine."""
    address = address or os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


def with_rays_defaults(options: dict[str, Any]) -> dict[str, Any]:
    defaults: dict[str, Any] = {"executor": executor}
    if is_launched():
        from tune.compat.result_keys import DEFAULT_RESULTS_DIR

        os.environ["TUNE_ORIG_WORKING_DIR"] = os.getcwd()
        defaults["storage_path"] = DEFAULT_RESULTS_DIR
        defaults["chdir_to_trial_dir"] = os.environ.get("RAY_CHDIR_TO_TRIAL_DIR") != "0"
        if executor is None and options.get("executor") is None and (address := address_in_force()):
            defaults["executor"] = ray_executor(address)
    unset = {name: value for name, value in defaults.items() if options.get(name) is None}
    return options | {name: value for name, value in unset.items() if value is not None}
