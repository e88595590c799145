"""Keeps a Ray cluster that a test or a benchmark starts from reaching beyond this machine."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil


@contextmanager
def loopback_environment() -> Iterator[dict[str, str]]:
    """The whole environment for a process that starts Ray, which must also pass `include_dashboard=False`.

    Even with usage statistics off, a Ray head asks cloud metadata addresses where it is unless its home has
    a bootstrap file, posts one report, and finds its own address by routing to a public DNS server.
    """
    # A short path, because Ray puts sockets under it.
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        inherited = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
        yield {
            **inherited,
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "file:///dev/null",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_TMPDIR": home,  # So that it neither finds another cluster nor is found by another driver.
        }


class LoopbackCluster:
    """Kept by a process of its own, so that it outlives drivers. They find it through `environment`."""

    def __init__(self, environment: dict[str, str], wrapper: Sequence[str]) -> None:
        self.environment, self.address = environment, ""
        self._log = Path(environment["HOME"], "cluster.log")
        with self._log.open("w") as log:
            self._keeper = subprocess.Popen(
                [*wrapper, sys.executable, os.path.abspath(__file__)],
                env=environment,
                cwd=environment["HOME"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def add_node(self, **options: Any) -> str:
        """Takes the options of `ray.init`, and returns the node's id. The first node is the head."""
        node_id, self.address = self._ask("add", options)
        return str(node_id)

    def kill_node(self, node_id: str) -> None:
        """Without warning."""
        self._ask("kill", node_id)

    def _ask(self, *request: Any) -> Any:
        assert self._keeper.stdin and self._keeper.stdout
        print(json.dumps(request), file=self._keeper.stdin, flush=True)
        if not (answer := self._keeper.stdout.readline()):
            raise RuntimeError(f"The Ray cluster failed:\n{self._log.read_text()}")
        return json.loads(answer)

    def close(self) -> None:
        """By process id, since `ray stop` would end other clusters on this machine too."""
        with suppress(psutil.NoSuchProcess):
            keeper = psutil.Process(self._keeper.pid)
            for process in (keeper, *keeper.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        self._keeper.communicate()


@contextmanager
def loopback_cluster(
    variables: Mapping[str, str] | None = None, wrapper: Sequence[str] = ()
) -> Iterator[LoopbackCluster]:
    """A cluster without nodes so far. `wrapper` is a command that runs the rest of its arguments."""
    with loopback_environment() as environment:
        cluster = LoopbackCluster({**environment, **(variables or {})}, wrapper)
        try:
            yield cluster
        finally:
            cluster.close()


def _keep_cluster() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    from ray.cluster_utils import Cluster

    cluster = Cluster()  # Its access token goes into the temporary home, where drivers find it.
    nodes = {}
    for verb, argument in map(json.loads, sys.stdin):
        if verb == "add":
            node = cluster.add_node(include_dashboard=False, **argument)
            nodes[node.node_id] = node
        else:
            cluster.remove_node(node := nodes.pop(argument), allow_graceful=False)
        print(json.dumps([node.node_id, cluster.address]), file=answers, flush=True)


if __name__ == "__main__":
    _keep_cluster()
