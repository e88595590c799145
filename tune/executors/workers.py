"""The driver's side of worker processes: starts them through templates, carries messages, ends them."""

from __future__ import annotations

import math
import os
import selectors
import signal
import socket
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from tune.core.messages import Began, Exited, Finished, Message, Order, Reply, Task
from tune.executors import spare
from tune.executors.base import Handler, Job
from tune.executors.templates import Kind, Template, kind_for
from tune.shipping.context import ScriptContext
from tune.shipping.startup.sitecustomize import ORDER_VARIABLE
from tune.worker.channel import Channel
from tune.worker.exits import describe_exit, explain_exit
from tune.worker.kernel import send_signal
from tune.worker.process import Setup, errors_of_ranks, kill_note
from tune.worker.restarts import searches

_CLOSING_GRACE_S = 3.0
_HOLD_S = 1.0
_MOST_READS = 64


def worker_setup(job: Job, context: ScriptContext, node_id: str, snapshot: str = "") -> Setup:
    """What workers are told of a run. Call it on the driver; a node replaces the paths with its own."""
    return Setup(
        bundle=job.bundle,
        staging=job.staging,
        experiment_name=job.experiment_name,
        metrics=job.metrics,
        argv=sys.argv,
        reuse=job.reuse_workers,
        chdir_to_trial_dir=job.chdir_to_trial_dir,
        output_files=job.output_files,
        has_two_logs=len(set(job.output_files or ())) == 2,
        node_id=node_id,
        snapshot=snapshot,
        searches=searches(),
        logging=context.logging,
        workers=context.workers,
    )


class _Worker(msgspec.Struct, eq=False):
    id: str
    template: Template
    channel: Channel
    environment: dict[str, str]
    order_file: str
    pid: int | None = None
    task: Task | None = None
    exited: Exited | None = None
    """How its attempt ended, if that is known before the process has gone."""
    is_reply_due: bool = False
    is_listening: bool = True
    is_signalled: bool = False
    """Whether this driver has signalled it."""
    had_sigterm: bool = False
    """Whether it ended by anyone's SIGTERM."""

    def send(self, message: Setup | Order | Reply) -> None:
        try:
            self.channel.send(message)
        except ConnectionError:
            return  # Its template will tell of its death.


class WorkerProcesses:
    """Runs whatever it is given; resources are its owner's concern. Only `wake` is for other threads."""

    def __init__(self, setup: Setup, libraries: Sequence[str], grace_s: float) -> None:
        self._setup = setup
        self._libraries = dict.fromkeys(libraries)
        self._grace_s = grace_s
        self._selector = selectors.DefaultSelector()
        self._wakeups, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._selector.register(self._wakeups, selectors.EVENT_READ, lambda _: self._wakeups.recv(4096))
        self._templates: dict[int, Template] = {}
        self._workers: dict[str, _Worker] = {}
        self._by_trial: dict[str, _Worker] = {}
        self._idle: set[_Worker] = set()
        self._kill_at: dict[_Worker, float] = {}
        self._posted: deque[tuple[float, Task, Message]] = deque()
        """Messages for `poll` to pass on, in the order of the times at which they are due."""

    def start(self, task: Task, packed_config: bytes, environment: dict[str, str]) -> None:
        """Gives the task to an idle worker that has its threads and `environment`, or else to a new one."""
        kind = kind_for(task.resources, self._setup.workers)
        alike = (
            each
            for each in self._idle
            if each.template.threads == kind.threads and each.environment == environment
        )
        if (worker := next(alike, None)) is None:
            self.retire_idle()
            worker = self._fork(kind, environment)
        else:
            self._idle.remove(worker)
            if task.time_limit_s is not None:
                self.post(task, Began())
        worker.task = task
        worker.exited = None
        self._by_trial[task.trial_id] = worker
        worker.send(Order(replace(task, config={}), packed_config))

    def post(self, task: Task, message: Message) -> None:
        """Has the next `poll` pass on a message that no worker sends."""
        self._posted.appendleft((0, task, message))

    def warm_up(self, resources: Mapping[str, float]) -> None:
        """Starts the template for such trials, which then loads while the driver gets ready."""
        self._template_for(kind_for(resources, self._setup.workers))

    def _template_for(self, kind: Kind) -> Template:
        if (template := self._templates.get(kind.threads)) is None:
            template = spare.take(kind) or Template(kind.threads, self._setup.searches)
            self._templates[kind.threads] = template
            template.join(self._setup)
            self._selector.register(
                template.channel, selectors.EVENT_READ, partial(self._hear_template, template)
            )
        if not kind.is_plain:
            template.preload(self._libraries)
        return template

    def _fork(self, kind: Kind, environment: dict[str, str]) -> _Worker:
        template = self._template_for(kind)
        worker_id = os.urandom(8).hex()
        channel = template.fork(worker_id, plain=kind.is_plain)
        order_file = os.path.join(self._setup.staging, f"order_{worker_id}")
        worker = self._workers[worker_id] = _Worker(worker_id, template, channel, environment, order_file)
        self._selector.register(worker.channel, selectors.EVENT_READ, partial(self._hear, worker))
        worker.send(replace(self._setup, environment={**environment, ORDER_VARIABLE: order_file}))
        return worker

    def poll(self, timeout: float, handle: Handler) -> None:
        """As `Executor.poll`. It also kills the workers whose time to unwind is up."""
        while self._posted and self._posted[0][0] <= time.monotonic():
            _, task, message = self._posted.popleft()
            handle(task.trial_id, task.attempt, message)
            timeout = 0 if isinstance(message, Exited) else timeout
        if self._posted:
            timeout = min(timeout, _HOLD_S)
        for worker, kill_at in list(self._kill_at.items()):
            if (left := kill_at - time.monotonic()) <= 0:
                del self._kill_at[worker]
                self._signal(worker, signal.SIGKILL)
            else:
                timeout = min(timeout, left)
        running = len(self._by_trial)
        reads = 0
        # While only results come, the caller has nothing new to hand out.
        while reads < _MOST_READS and len(self._by_trial) == running:
            if not (ready := self._selector.select(0 if reads else timeout)):
                break
            reads += len(ready)
            for key, _ in ready:
                key.data(handle)

    def _hear(self, worker: _Worker, handle: Handler) -> None:
        if not worker.is_listening:
            return
        if (messages := worker.channel.available()) is None:
            self._stop_listening(worker)
        for message in messages or ():
            if isinstance(message, Finished):
                self._finish(worker, message, handle)
            elif worker.task is not None:
                worker.is_reply_due = True
                if (reply := handle(worker.task.trial_id, worker.task.attempt, message)) is not None:
                    self.reply(worker.task.trial_id, reply)

    def reply(self, trial_id: str, reply: Reply) -> None:
        """As `Executor.reply`. A trial that is told to stop has its grace from now."""
        if (worker := self._by_trial.get(trial_id)) is None or not worker.is_reply_due:
            return
        worker.is_reply_due = False
        worker.send(reply)
        if reply.stop and not reply.save:
            worker.exited = Exited()
            self._kill_after(worker, self._grace_s)

    def _finish(self, worker: _Worker, finished: Finished, handle: Handler) -> None:
        worker.exited = finished.exited
        worker.had_sigterm = finished.had_sigterm
        worker.is_reply_due = False
        if finished.stays and not worker.is_signalled:
            self._kill_at.pop(worker, None)
            self._idle.add(worker)
            self._end_attempt(worker, finished.exited, handle)
        else:
            self._retire(worker, self._grace_s)
            self._libraries |= dict.fromkeys(finished.imported)

    def _end_attempt(self, worker: _Worker, exited: Exited, handle: Handler) -> None:
        if (task := worker.task) is None:
            return
        worker.task = None
        del self._by_trial[task.trial_id]
        exited = _with_errors_of_ranks(exited, worker)
        if exited.error and worker.had_sigterm and not worker.is_signalled:
            # A job manager signals every process. If the driver is next, this is no failure.
            self._posted.append((time.monotonic() + _HOLD_S, task, exited))
        else:
            handle(task.trial_id, task.attempt, exited)

    def _hear_template(self, template: Template, handle: Handler) -> None:
        if (messages := template.channel.available()) is None:
            self._lose_template(template, handle)
        for kind, worker_id, number in messages or ():
            worker = self._workers[worker_id]
            if kind == "gone":
                self._hear(worker, handle)
                self._forget(
                    worker, number, worker.exited or Exited(self._explain_exit(worker, number)), handle
                )
            else:
                worker.pid = number
                if worker.task is not None and worker.task.time_limit_s is not None:
                    handle(worker.task.trial_id, worker.task.attempt, Began())

    def _lose_template(self, template: Template, handle: Handler) -> None:
        self._selector.unregister(template.channel)
        del self._templates[template.threads]
        code = template.wait(_CLOSING_GRACE_S)
        error = f"The process that starts trials {describe_exit(code)}."
        error += " Its own error went to the run's standard error." if code > 0 else ""
        self._libraries = {}  # In case importing one of them is what ended it.
        for worker in [worker for worker in self._workers.values() if worker.template is template]:
            if worker.pid is not None:
                send_signal(-worker.pid, signal.SIGKILL)
            self._forget(worker, code, worker.exited or Exited(error, lost_node=True), handle)

    def _forget(self, worker: _Worker, code: int, exited: Exited, handle: Handler) -> None:
        worker.had_sigterm |= code == -signal.SIGTERM
        self._stop_listening(worker)
        worker.channel.close()
        del self._workers[worker.id]
        self._kill_at.pop(worker, None)
        self._idle.discard(worker)
        self._end_attempt(worker, exited, handle)

    def _stop_listening(self, worker: _Worker) -> None:
        if worker.is_listening:
            worker.is_listening = False
            self._selector.unregister(worker.channel)

    def _explain_exit(self, worker: _Worker, code: int) -> str:
        trial_dir = worker.task.trial_dir if worker.task else ""
        return explain_exit(
            "The trial's process", code, trial_dir, self._setup.output_files if trial_dir else None
        )

    def kill(self, trial_id: str, grace: float) -> None:
        """As `Executor.kill`. A trial that is unwinding already gets no second signal."""
        if (worker := self._by_trial.get(trial_id)) is not None:
            if grace > 0 and worker.exited is None:
                if self._setup.outlasts_sigterm:
                    with suppress(OSError):
                        Path(kill_note(worker.order_file)).touch()
                self._signal(worker, signal.SIGTERM)
            worker.is_signalled = True
            self._kill_after(worker, grace)

    def _signal(self, worker: _Worker, number: int) -> None:
        worker.is_signalled = True
        worker.template.signal(worker.id, number)

    def _kill_after(self, worker: _Worker, grace: float) -> None:
        self._kill_at[worker] = min(self._kill_at.get(worker, math.inf), time.monotonic() + grace)

    def _retire(self, worker: _Worker, grace: float) -> None:
        worker.channel.finish_sending()
        self._kill_after(worker, grace)

    def retire_idle(self) -> None:
        """Waits until they have gone, since one may hold a GPU that the next trial is about to get."""
        idle = self._idle
        self._idle = set()
        for worker in idle:
            self._retire(worker, _CLOSING_GRACE_S)
        deadline = time.monotonic() + _CLOSING_GRACE_S
        for worker in idle:
            while worker.pid and send_signal(worker.pid, 0) and time.monotonic() < deadline + 1:
                if time.monotonic() > deadline and not worker.is_signalled:
                    self._signal(worker, signal.SIGKILL)
                time.sleep(0.001)

    def wake(self) -> None:
        """Makes the current or next `poll` return."""
        with suppress(OSError):
            self._waker.send(b"\0")

    def close(self) -> None:
        """Returns when every process has gone."""
        try:
            self.retire_idle()  # So that kept instances can clean up.
        finally:
            for template in self._templates.values():
                template.channel.finish_sending()
            for template in self._templates.values():
                template.wait(2 * _CLOSING_GRACE_S)
            for worker in self._workers.values():
                worker.channel.close()
            self._selector.close()
            self._wakeups.close()
            self._waker.close()


def _with_errors_of_ranks(exited: Exited, worker: _Worker) -> Exited:
    """All that the trial's own process sees of those is a broken connection, or a signal."""
    if exited.error is not None and (errors := errors_of_ranks(worker.order_file)):
        return replace(exited, error=f"{exited.error}\n\nAnother rank had failed:\n{errors}")
    return exited
