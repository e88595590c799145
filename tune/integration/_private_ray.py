"""A Ray for one trial, which RLlib cannot do without. It stays on this machine."""

from __future__ import annotations

import math
import os
import secrets
import site
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import ray
from ray._private import ray_constants

from tune.core.environment import variables_set
from tune.executors._ray.connection import keeping_sigterm

_OBJECT_STORE_VARIABLE = "TUNE_RLLIB_OBJECT_STORE_BYTES"
_OBJECT_STORE_BYTES = 1 << 29


@contextmanager
def private_ray(resources: Mapping[str, float]) -> Iterator[None]:
    """Starts a Ray with room for these resources, unless this process is connected to one."""
    if ray.is_initialized():
        yield
        return
    custom = {name: amount for name, amount in resources.items() if name not in ("CPU", "GPU", "memory")}
    # Under /tmp, because Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
        home = os.path.expanduser("~")
        _forget_token()
        try:
            with _not_calling_out(folder), keeping_sigterm():
                ray.init(
                    address="local",
                    num_cpus=math.ceil(resources.get("CPU", 1)),
                    num_gpus=math.ceil(resources.get("GPU", 0)),
                    resources=custom,
                    # Ray's own default, a third of the memory, is meant for one Ray to a machine.
                    object_store_memory=int(os.environ.get(_OBJECT_STORE_VARIABLE, _OBJECT_STORE_BYTES)),
                    include_dashboard=False,
                    runtime_env={"env_vars": {"HOME": home, "OMP_NUM_THREADS": "1"}},
                    _temp_dir=folder,
                )
            yield
        finally:
            ray.shutdown()
            _forget_token()


def _forget_token() -> None:
    """Ray keeps the first access token that it reads, and this Ray's is its own."""
    if loader := getattr(ray._raylet, "AuthenticationTokenLoader", None):
        loader.instance().reset_cache()


@contextmanager
def _not_calling_out(folder: str) -> Iterator[None]:
    """Even with usage statistics off, a head asks cloud metadata addresses where it is unless its home has
    a bootstrap file, posts one report, and finds its own address by routing to a public DNS server.
    """
    Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    variables = {
        "HOME": folder,
        "PYTHONUSERBASE": site.getuserbase(),  # It follows the home, and Ray may be installed there.
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Or it lies in this home, which the workers do not have.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "file:///dev/null",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    # The constant is the last variable, as Ray read it when it was imported.
    with variables_set(variables), mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        yield
