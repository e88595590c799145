"""Ray Tune's older options, which `tune.run` and experiment files both take."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tune.core.errors import ConfigError

RENAMED_OPTIONS = {
    "local_dir": "storage_path",
    "repeat": "num_samples",
    "resources": "resources_per_trial",
    "trial_resources": "resources_per_trial",
}
OPTIONS_WITHOUT_EFFECT = {
    "export_formats": "export from a checkpoint after the run",
    "global_checkpoint_period": "every result is stored as it arrives",
    "queue_trials": "trials always wait for room",
    "ray_auto_init": "a run needs no Ray",
    "return_trials": "the analysis has them as .trials",
    **dict.fromkeys(("server_port", "with_server"), "see `tune --help` for following a run"),
    **dict.fromkeys(
        (
            "sync_config",
            "sync_function",
            "sync_on_checkpoint",
            "sync_to_cloud",
            "sync_to_driver",
        ),
        "results are written to storage_path, and may be copied from there at any time",
    ),
}
"""Each with the reason."""

DRIVER_LIMITS = ("driver_cpu_limit", "driver_gpu_limit")
RESOURCES_WITHOUT_EFFECT = ("object_store_memory", "extra_object_store_memory")


def refuse_upload(setting: Any) -> None:
    """Takes an `upload_dir`, or a `sync_config` that may hold one. Ignoring it could lose the results."""
    if isinstance(setting, Mapping):
        setting = setting.get("upload_dir")
    elif not isinstance(setting, str | os.PathLike):
        setting = getattr(setting, "upload_dir", None)
    if setting:
        raise ConfigError(
            f"upload_dir is not supported: nothing would be copied to {setting}. Remove it, and set "
            "storage_path to a folder that outlasts this machine, such as a mounted bucket or a shared disk."
        )


def total_resources(request: Mapping[str, Any]) -> dict[str, Any]:
    """A trial holds all of its resources itself: `extra_cpu` is added to `cpu`, which covers its driver's."""
    total = {
        name: amount
        for name, amount in request.items()
        if name not in (*DRIVER_LIMITS, *RESOURCES_WITHOUT_EFFECT)
    }
    for name in [name for name in total if str(name).startswith("extra_")]:
        if extra := total.pop(name):
            key = name.removeprefix("extra_")
            own = total.get(key, int(key == "cpu"))
            if not all(isinstance(amount, int | float) for amount in (own, extra)):
                raise ConfigError(f"{key} and {name} must be numbers, not {own!r} and {extra!r}.")
            total[key] = own + extra
    return total
