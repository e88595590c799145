"""Stands in for `ray`: enough for a script that uses it only to start Ray Tune."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from tune.compat import runtime as _runtime
from tune.compat.lacking import lacking_names
from tune.compat.notices import drop_arguments, warn_of_no_effect, warn_once
from tune.core.environment import variables_set
from tune.core.errors import ConfigError, TuneError
from tune.worker.session import current_session, get_context

__all__ = [
    "ObjectRef",
    "available_resources",
    "cluster_resources",
    "get",
    "get_gpu_ids",
    "init",
    "is_initialized",
    "put",
    "shutdown",
]

__version__ = "2.61.0"
"""The newest Ray whose names are followed, for scripts that choose their imports by it."""

_MEANINGLESS = (
    *("configure_logging", "dashboard_host", "dashboard_port", "huge_pages", "include_dashboard"),
    *("include_webui", "job_config", "labels", "log_to_driver", "logging_config", "logging_format"),
    *("logging_level", "lru_evict", "memory", "namespace", "node_ip_address", "object_spilling_directory"),
    *("object_store_memory", "plasma_directory", "redirect_output", "redis_max_memory", "redis_password"),
    *("storage", "temp_dir", "webui_host"),
)

_undoing = ExitStack()
"""Takes back the variables of `runtime_env`."""


class _Context(dict[str, Any]):
    """What `init` returns, which scripts print or use in a `with`."""

    def __enter__(self) -> _Context:
        return self

    def __exit__(self, *_: object) -> None:
        shutdown()


def init(
    address: str | None = None,
    *,
    num_cpus: float | None = None,
    num_gpus: int | None = None,
    resources: Mapping[str, float] | None = None,
    local_mode: bool = False,
    ignore_reinit_error: bool = False,
    runtime_env: Mapping[str, Any] | None = None,
    redis_address: str | None = None,
    **others: Any,
) -> _Context:
    """Chooses the executor of later runs: a Ray cluster's for an `address`, else this machine's."""
    from tune.executors import InlineExecutor, LocalExecutor

    private = [name for name in others if name.startswith("_")]
    drop_arguments("ray.init", others, [*_MEANINGLESS, *private], ["address", "num_cpus", "num_gpus"])
    address = _runtime.address_in_force(address or redis_address)
    if is_initialized():
        if not ignore_reinit_error:
            raise TuneError(
                "ray.init was called twice. Call ray.shutdown(), or pass ignore_reinit_error=True."
            )
        warn_once("ray.init was called again, which has no effect before ray.shutdown().")
        return _Context(address=address)
    if address and (local_mode or any(size is not None for size in (num_cpus, num_gpus, resources))):
        raise ConfigError(
            f"ray.init joins the cluster at {address!r}, which has its own size. "
            "Leave out num_cpus, num_gpus, resources and local_mode, or else the address."
        )
    _apply(runtime_env or {}, is_local=address is None)
    if address:
        _runtime.executor = _runtime.ray_executor(address)
    elif local_mode:
        _runtime.executor = InlineExecutor()
    else:
        _runtime.executor = LocalExecutor(cpus=num_cpus, gpus=num_gpus, resources=resources)
    return _Context(address=address)


def _apply(runtime_env: Mapping[str, Any], *, is_local: bool) -> None:
    for name, value in runtime_env.items():
        if name == "env_vars" and is_local:
            kept = {_runtime.KEEP_THREADS_VARIABLE: "1"} if any("THREADS" in key for key in value) else {}
            _undoing.enter_context(variables_set({**value, **kept}))
        else:
            warn_of_no_effect(
                "ray.init's runtime_env", name, "trials use the Python that they find installed"
            )


def shutdown() -> None:
    """Undoes `init`."""
    _runtime.executor = None
    _undoing.close()


def is_initialized() -> bool:
    """Whether `init` is in force, or this is a trial."""
    return _runtime.executor is not None or current_session() is not None


class ObjectRef:
    """Holds its value, and so travels to trials with whatever refers to it."""

    def __init__(self, value: Any) -> None:
        self._value = value


def put(value: Any) -> ObjectRef:
    """A reference to a copy of the value."""
    return ObjectRef(copy.deepcopy(value))


def get(object_refs: ObjectRef | list[ObjectRef], *, timeout: float | None = None) -> Any:
    """Values are at hand, so any `timeout` is met."""
    if isinstance(object_refs, list):
        return [get(each) for each in object_refs]
    if not isinstance(object_refs, ObjectRef):
        raise ConfigError(f"ray.get needs what ray.put returned, not a {type(object_refs).__name__}.")
    return object_refs._value


def cluster_resources() -> dict[str, float]:
    """What the executor has to hand out."""
    from tune.executors import LocalExecutor, machine

    executor = _runtime.executor or LocalExecutor()
    if getattr(executor, "address", None):
        import ray

        executor.capacity({"cpu": 1})  # Connects.
        return dict(ray.cluster_resources())
    cpus = getattr(executor, "cpus", None)
    gpus = getattr(executor, "gpus", None)
    amounts = {
        "CPU": machine.available_cpus() if cpus is None else cpus,
        "GPU": len(machine.visible_gpus()) if gpus is None else gpus,
        "memory": machine.available_memory(),
        **getattr(executor, "resources", {}),
    }
    return {name: float(amount) for name, amount in amounts.items() if amount}


available_resources = cluster_resources
"""The same, as it is between runs."""


def get_gpu_ids() -> list[int | str]:
    """The GPUs of the current trial."""
    if "gpu" not in get_context().resources:
        return []
    devices = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return [int(name) if name.isdecimal() else name for name in devices if name]


__getattr__ = lacking_names(__name__, tune="tune:", rllib="ray.rllib:")
