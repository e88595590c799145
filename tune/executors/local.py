"""Runs trials as processes on this machine."""

from __future__ import annotations

import socket
from collections.abc import Mapping

from tune.core.checks import NonNegative, Whole, checks_arguments
from tune.core.errors import ConfigError
from tune.core.messages import Exited, Message, Reply, Task
from tune.executors import machine
from tune.executors.base import Capacity, Executor, Handler, Job
from tune.executors.pool import Allocation, ResourcePool, checked_amounts
from tune.executors.workers import WorkerProcesses, worker_setup
from tune.shipping.context import read_context
from tune.shipping.packing import pack
from tune.shipping.snapshot import write_snapshot
from tune.shipping.sources import completed, named_paths

__all__ = ["LocalExecutor"]


class LocalExecutor(Executor):
    """Gives each trial a process of its own, forked from a template that has its libraries loaded.

    Args:
        cpus: How many CPUs to hand out. By default, those that this process may use.
        gpus: How many GPUs. By default, those in `CUDA_VISIBLE_DEVICES` or AMD's like of it, or all.
        resources: Amounts of custom resources, or of `memory` in bytes.
        grace_s: How long a stopped trial may take to unwind before it is killed.

    Example:
        tune.run(train, resources_per_trial={"licence": 1}, executor=LocalExecutor(resources={"licence": 2}))
    """

    is_concurrent = True

    @checks_arguments
    def __init__(
        self,
        cpus: NonNegative | None = None,
        gpus: Whole | None = None,
        resources: Mapping[str, float] | None = None,
        grace_s: NonNegative = 10.0,
    ) -> None:
        self.cpus = cpus
        self.gpus = gpus
        self.resources = checked_amounts(resources)
        self.grace_s = grace_s
        totals = {
            "cpu": machine.available_cpus() if cpus is None else cpus,
            "memory": machine.available_memory(),
        }
        self._pool = ResourcePool(totals | self.resources, _devices(gpus))
        self._is_open = False

    @property
    def settings(self) -> tuple[object, ...]:
        """The arguments that it was made with. Executors with equal ones describe the machine alike."""
        return self.cpus, self.gpus, self.resources, self.grace_s

    def __reduce__(self) -> tuple[type[LocalExecutor], tuple[object, ...]]:
        return type(self), self.settings

    def sibling(self) -> LocalExecutor:
        """An executor that draws on the same resources, for an experiment that runs in another thread."""
        sibling = object.__new__(type(self))
        vars(sibling).update(vars(self), _is_open=False)
        return sibling

    def capacity(self, resources: Mapping[str, float]) -> Capacity:
        return self._pool.capacity(resources)

    def open(self, job: Job) -> None:
        self._allocations: dict[str, Allocation] = {}
        self._waiting: dict[str, Task] = {}
        context = read_context(job.bundle)
        sources = completed(context.sources, named_paths(job.trainable.target), with_data=False)
        setup = worker_setup(job, context, socket.gethostname(), write_snapshot(sources, job.staging))
        self._processes = WorkerProcesses(setup, context.libraries, self.grace_s)
        self._is_open = True
        self._pool.listeners.add(self.wake)
        if job.needs is not None:
            self._processes.warm_up(job.needs)

    def has_room(self, resources: Mapping[str, float]) -> bool:
        return not self._waiting and self._pool.fits(resources)

    def start(self, task: Task) -> None:
        try:
            packed = pack(task.config).pickled
        except Exception as error:
            self._processes.post(task, Exited(f"The config cannot be sent to a trial: {error}"))
            return
        if (allocation := self._pool.acquire(task.resources)) is None:
            self._waiting[task.trial_id] = task  # Another experiment was quicker.
            return
        self._allocations[task.trial_id] = allocation
        visible = machine.device_variables(allocation.devices) if self._pool.devices or self.gpus == 0 else {}
        self._processes.start(task, packed, visible)

    def poll(self, timeout: float, handle: Handler) -> None:
        def release_and_handle(trial_id: str, attempt: int, message: Message) -> Reply | None:
            if isinstance(message, Exited) and trial_id in self._allocations:
                self._pool.release(self._allocations.pop(trial_id))
            return handle(trial_id, attempt, message)

        for trial_id in list(self._waiting):
            self.start(self._waiting.pop(trial_id))
        if self._pool.devices and len(self._pool.listeners) > 1:
            self._processes.retire_idle()  # Nothing took them, and another experiment may need their GPUs.
        self._processes.poll(timeout, release_and_handle)

    def reply(self, trial_id: str, reply: Reply) -> None:
        self._processes.reply(trial_id, reply)

    def kill(self, trial_id: str, grace: float = 0.0) -> None:
        if trial_id in self._waiting:
            self._processes.post(self._waiting.pop(trial_id), Exited())
        self._processes.kill(trial_id, grace)

    def wake(self) -> None:
        if self._is_open:
            self._processes.wake()

    def close(self) -> None:
        if not self._is_open:
            return
        self._is_open = False
        try:
            self._processes.close()
        finally:
            for allocation in self._allocations.values():
                self._pool.release(allocation)
            self._pool.listeners.discard(self.wake)


def _devices(gpus: int | None) -> list[str]:
    found = [] if gpus == 0 else machine.visible_gpus()
    if gpus is None or gpus <= len(found):
        return found[:gpus]
    if found:
        raise ConfigError(
            f"LocalExecutor(gpus={gpus}) asks for more than the {len(found)} visible here. "
            'To share a GPU between trials, use resources_per_trial={"gpu": 0.5}.'
        )
    return [str(index) for index in range(gpus)]
