"""Real Ray clusters on loopback, with this process as their driver."""

import os
import runpy
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import psutil

import tune
from tune.testing import check_invariants, read_events

_LOOPBACK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "loopback.py"))
loopback_environment = _LOOPBACK["loopback_environment"]

PATIENCE_S = 120
_QUICK_TO_NOTICE_DEATH = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_failure_threshold": "4",
}


@contextmanager
def connected_cluster(*nodes, wrapper=()):
    """A head without CPUs and the given nodes. Trials' processes are on this machine."""
    with _LOOPBACK["loopback_cluster"](_QUICK_TO_NOTICE_DEATH, wrapper) as cluster:
        cluster.head = cluster.add_node(num_cpus=0)
        cluster.nodes = [cluster.add_node(**options) for options in nodes]
        with mock.patch.dict(os.environ, cluster.environment, clear=True):
            import ray

            # Ray reads this variable as it is imported, which another test may have done.
            with mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False):
                _forget_token(ray)
                ray.init(address=cluster.address, include_dashboard=False, logging_level="ERROR")
                try:
                    yield cluster
                finally:
                    ray.shutdown()


def _forget_token(ray):
    """Each cluster has an access token of its own, and Ray keeps the first that it reads."""
    if loader := getattr(ray._raylet, "AuthenticationTokenLoader", None):
        loader.instance().reset_cache()


def hiding(folder):
    """A wrapper under which `folder` is empty, or None if this machine allows no mount namespaces."""
    script = 'mount -t tmpfs none "$0" && exec "$@"'
    for options in (["--mount"], ["--mount", "--map-root-user"]):
        wrapper = ["unshare", *options, "sh", "-c", script, str(folder)]
        try:
            subprocess.run([*wrapper, "true"], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            continue
        return wrapper
    return None


def run(trainable, folder, **options):
    defaults = {"executor": "ray", "name": "run", "seed": 0, "verbose": 0}
    analysis = tune.run(trainable, storage_path=folder, **{**defaults, **options})
    check_invariants(analysis.experiment_path)
    return analysis


def events_of(analysis, kind):
    return [event for event, _ in read_events(analysis.experiment_path) if isinstance(event, kind)]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)
    return found


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def live_actors():
    import ray

    return [actor for actor in ray._private.state.actors().values() if actor["State"] != "DEAD"]


class OnResult(tune.Callback):
    blocking = True

    def __init__(self, act):
        self._act = act

    def on_trial_result(self, iteration, trials, trial, result, **info):
        self._act(result)
