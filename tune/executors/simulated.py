"""An executor with a virtual clock, to try a scheduler on hundreds of workers in seconds."""

from __future__ import annotations

import functools
import heapq
import itertools
import queue
import traceback
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

from tune.core.checks import NonNegative, Probability, Whole, checked, checks_arguments
from tune.core.errors import ConfigError, TuneError
from tune.core.messages import Exited, Message, Reply, Report, Saved, Task
from tune.core.seeds import derive_unit
from tune.executors.base import Capacity, Executor, Handler, Job
from tune.executors.pool import Allocation, ResourcePool, checked_amounts
from tune.space.values import copy_containers

__all__ = ["SimulatedExecutor", "SimulatedTrainable"]

WORKER_DIED = "The simulated worker died"
"""How the error of a simulated failure begins."""

_TOKEN = "simulated"

_Script = Generator[tuple[float, Message], Reply, None]
"""An attempt: each message with the virtual seconds that pass before it."""


class SimulatedTrainable:
    """A model of one step of training, to pass to `tune.run` with a `SimulatedExecutor`.

    `model(config, step, previous)` gets the step's number, from 1, and the previous result, which is empty
    at first and the donor's after a clone. It returns the step's result, or None when training is over.

    Example:
        SimulatedTrainable(lambda config, step, previous: {"loss": config["x"] / step})
    """

    def __init__(self, model: Callable[..., dict[str, Any] | None]) -> None:
        self.model = model
        self.__name__ = getattr(model, "__name__", "simulation")

    def __call__(self, config: dict[str, Any], **parameters: Any) -> None:
        raise ConfigError(f"{self.__name__} is only a simulation. Pass executor=SimulatedExecutor().")


@dataclass(slots=True)
class _Attempt:
    task: Task
    script: _Script
    allocation: Allocation
    ticket: int = 0
    """That of its one message in the queue which still counts."""


class SimulatedExecutor(Executor):
    """Runs the real runner, scheduler and journal, with trials that take no real time.

    It takes a `SimulatedTrainable`. Checkpoints are journalled, but have no files.

    Args:
        cpus, gpus, resources: What the imagined cluster has. A trial needs one CPU unless the run says more.
        step_time: Virtual seconds a step takes, or a function from a config to that.
        startup_time: Virtual seconds before an attempt's first step.
        stragglers: Each attempt is slower by a factor of `1 + |z|`, with z normal and this its deviation.
        failure_rate: The chance that a worker dies, for each step and for each save.
        checkpoint_every: None acts as a class trainable, which saves when asked. A number acts as a function
            that reports a checkpoint every so many steps; 0 as one that never does.
        seed: Fixes the stragglers and the failures.
    """

    sends_trainable = False
    has_files = False

    @checks_arguments
    def __init__(
        self,
        cpus: NonNegative = 1,
        gpus: Whole = 0,
        resources: Mapping[str, float] | None = None,
        *,
        step_time: float | Callable[[dict[str, Any]], float] = 1.0,
        startup_time: NonNegative = 0.0,
        stragglers: NonNegative = 0.0,
        failure_rate: Probability = 0.0,
        checkpoint_every: Whole | None = None,
        seed: int = 0,
    ) -> None:
        self._totals = {"cpu": cpus, **checked_amounts(resources)}
        self._devices = list(map(str, range(gpus)))
        self._step_time = step_time if callable(step_time) else checked("step_time", step_time, NonNegative)
        self._startup_time = startup_time
        self._stragglers = stragglers
        self._failure_rate = failure_rate
        self._checkpoint_every = checkpoint_every
        self._seed = seed
        self._now = 0.0
        self._tickets = itertools.count(1)
        self._wakes: queue.SimpleQueue[None] = queue.SimpleQueue()  # Its put is safe in a signal handler.
        self.close()

    def capacity(self, resources: Mapping[str, float]) -> Capacity:
        real = self._pool.capacity(resources)
        return Capacity(real.trials, f"simulated: {real.reason}")

    def open(self, job: Job) -> None:
        if not isinstance(target := job.trainable.target, SimulatedTrainable):
            raise ConfigError(
                "SimulatedExecutor runs no real training. Pass tune.run() a SimulatedTrainable(model), where "
                "model(config, step, previous) returns a step's result."
            )
        self._model = functools.partial(target.model, **job.trainable.parameters)

    def has_room(self, resources: Mapping[str, float]) -> bool:
        return self._pool.fits(resources)

    def start(self, task: Task) -> None:
        if task.trial_id in self._attempts or (allocation := self._pool.acquire(task.resources)) is None:
            raise TuneError(f"{task.trial_id} was started while it was running, or with no room for it.")
        attempt = self._attempts[task.trial_id] = _Attempt(task, self._script(task), allocation)
        self._send(attempt, *next(attempt.script))

    def poll(self, timeout: float, handle: Handler) -> None:
        """Jumps to the next message, however far off. With nothing running, it waits in real time."""
        if not self._attempts:
            with suppress(queue.Empty):
                self._wakes.get(timeout=min(max(timeout, 0), 3600))
            return
        while True:
            time, _, ticket, attempt, message = heapq.heappop(self._queue)
            if ticket == attempt.ticket:
                break
        self._now = time
        task = attempt.task
        if isinstance(message, Exited):
            self._pool.release(self._attempts.pop(task.trial_id).allocation)
        reply = handle(task.trial_id, task.attempt, message)
        if reply is not None and not isinstance(message, Exited) and ticket == attempt.ticket:
            self._send(attempt, *attempt.script.send(reply))

    def kill(self, trial_id: str, grace: float = 0.0) -> None:
        if (attempt := self._attempts.get(trial_id)) is not None:
            self._send(attempt, 0.0, Exited("The simulated worker was killed."))

    def wake(self) -> None:
        if self._wakes.empty():
            self._wakes.put(None)

    def close(self) -> None:
        self._pool = ResourcePool(self._totals, self._devices, "the simulation", "SimulatedExecutor")
        self._attempts: dict[str, _Attempt] = {}
        self._queue: list[tuple[float, bool, int, _Attempt, Message]] = []

    def now(self) -> float:
        return self._now

    def _send(self, attempt: _Attempt, delay: float, message: Message) -> None:
        attempt.ticket = next(self._tickets)
        # Saving and exiting take no time, so they come before other trials' results of the same moment.
        entry = (self._now + delay, isinstance(message, Report), attempt.ticket, attempt, message)
        heapq.heappush(self._queue, entry)

    def _script(self, task: Task) -> _Script:
        config = copy_containers(task.config)
        delay = self._startup_time
        every = self._checkpoint_every
        result: dict[str, Any] | None = task.checkpoint_metrics
        for step in itertools.count(task.iteration + 1):
            try:
                seconds = self._seconds_a_step(task)
                result = self._model(config, step, result)
                if result is not None and not isinstance(result, dict):
                    raise TypeError(f"A simulated step returns a dict, or None at the end, not {result!r}.")
            except Exception:
                yield delay, Exited(traceback.format_exc())
                return
            if result is None:
                break
            if self._dies(task, step, "step"):
                yield delay + seconds / 2, Exited(f"{WORKER_DIED} during a step.")
                return
            staged = _TOKEN if every and step % every == 0 else None
            reply = yield delay + seconds, Report(dict(result), seconds, staged, can_save=every is None)
            delay = 0.0
            stop = reply.stop
            if reply.save and every is None:
                if self._dies(task, step, "save"):
                    yield 0.0, Exited(f"{WORKER_DIED} while saving.")
                    return
                stop |= (yield 0.0, Saved(_TOKEN)).stop
            if stop:
                break
        yield delay, Exited()

    def _seconds_a_step(self, task: Task) -> float:
        seconds = self._step_time(task.config) if callable(self._step_time) else self._step_time
        if not self._stragglers:
            return float(seconds)
        unit = derive_unit(self._seed, "straggler", task.trial_id, task.attempt)
        return float(seconds) * (1 + self._stragglers * NormalDist().inv_cdf(0.5 + unit * 0.499999))

    def _dies(self, task: Task, step: int, during: str) -> bool:
        return self._failure_rate > 0 and (
            derive_unit(self._seed, during, task.trial_id, task.attempt, step) < self._failure_rate
        )
