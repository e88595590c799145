"""Runs trials on a Ray cluster."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated

from tune.core.checks import OR_INFINITE, NonNegative, checks_arguments
from tune.core.errors import ConfigError, needing
from tune.core.messages import Reply, Task
from tune.executors.base import Capacity, Executor, Handler, Job
from tune.executors.pool import needs_of

__all__ = ["RayExecutor"]


class RayExecutor(Executor):
    """Gives each trial a process of its own, forked in a warm actor on a running Ray cluster.

    The nodes need no shared file system. No cluster is ever started.

    Args:
        address: The head's `HOST:PORT`. By default, the connection that this process has, else
            `RAY_ADDRESS`, else the cluster that `ray start` began on this machine.
        wait_for_nodes_s: How long to wait for a node to join when none could hold a trial.
        grace_s: How long a stopped trial may take to unwind before it is killed.

    Example:
        tune.run(train, resources_per_trial={"gpu": 1}, executor=RayExecutor("head:6379"))
    """

    is_concurrent = True
    is_on_this_machine = False

    @checks_arguments
    def __init__(
        self,
        address: str | None = None,
        wait_for_nodes_s: Annotated[NonNegative, OR_INFINITE] = 600.0,
        grace_s: NonNegative = 10.0,
    ) -> None:
        with needing("The Ray executor", "Ray", "ray"):
            from tune.executors._ray.connection import host_and_port

        if address not in (None, "auto"):
            host_and_port(address, "RayExecutor's address")
        self.address = address
        self.wait_for_nodes_s = wait_for_nodes_s
        self.grace_s = grace_s
        self._is_open = False

    def __reduce__(self) -> tuple[type[RayExecutor], tuple[object, ...]]:
        return type(self), (self.address, self.wait_for_nodes_s, self.grace_s)

    def capacity(self, resources: Mapping[str, float]) -> Capacity:
        from tune.executors._ray import connection, nodes

        nodes.check(needs := needs_of(resources))
        connection.connect(self.address)
        cluster = self._fleet.nodes if self._is_open else nodes.Nodes()
        if fit := cluster.how_many(needs):
            return Capacity(fit, cluster.explain_fit(needs))
        if not self.wait_for_nodes_s:
            raise ConfigError(cluster.give_up(needs, self.wait_for_nodes_s))
        return Capacity(1, "or more, once a Ray node that is large enough has joined")

    def open(self, job: Job) -> None:
        from tune.executors._ray.connection import connect
        from tune.executors._ray.fleet import Fleet

        connect(self.address)
        self._fleet = Fleet(job, self.grace_s, self.wait_for_nodes_s)
        self._is_open = True

    def has_room(self, resources: Mapping[str, float]) -> bool:
        return self._fleet.has_room(resources)

    def expect(self, resources: Mapping[str, float], count: int) -> None:
        self._fleet.expect(resources, count)

    def start(self, task: Task) -> None:
        self._fleet.start(task)

    def poll(self, timeout: float, handle: Handler) -> None:
        self._fleet.poll(timeout, handle)

    def reply(self, trial_id: str, reply: Reply) -> None:
        self._fleet.reply(trial_id, reply)

    def kill(self, trial_id: str, grace: float = 0.0) -> None:
        self._fleet.kill(trial_id, grace)

    def wake(self) -> None:
        if self._is_open:
            self._fleet.mailbox.put(None)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._fleet.close()
