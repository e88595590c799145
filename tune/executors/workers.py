"""The driver's side of worker processes: starts them through templates, carries messages, ends them."""

from __future__ import annotations

import itertools
import math
import os
import selectors
import signal
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from tune.core.messages import Began, Exited, Reply, Task
from tune.executors.base import Handler, Job
from tune.executors.templates import Template
from tune.shipping.context import ScriptContext
from tune.shipping.startup.sitecustomize import ORDER_VARIABLE
from tune.worker.channel import Channel
from tune.worker.exits import describe_exit, last_lines
from tune.worker.process import Finished, Order, Setup, rank_note
from tune.worker.restarts import searches

_CLOSING_GRACE_S = 3.0
_HOLD_S = 1.0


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
        node_id=node_id,
        snapshot=snapshot,
        searches=searches(),
        logging=context.logging,
    )


@dataclass(eq=False)
class _Worker:
    id: int
    template: Template
    channel: Channel
    environment: dict[str, str]
    order_file: str
    pid: int | None = None
    task: Task | None = None
    outcome: Exited | None = None
    """How its attempt ended, if that is known before the process has gone."""
    kill_at: float = math.inf
    is_reply_due: bool = False
    is_listening: bool = True
    is_signalled: bool = False


class WorkerProcesses:
    """Runs whatever it is given; resources are its owner's concern. Only `wake` is for other threads."""

    def __init__(self, setup: Setup, libraries: Sequence[str], grace_s: float) -> None:
        self._setup, self._libraries, self._grace_s = setup, list(libraries), grace_s
        self._selector = selectors.DefaultSelector()
        self._wakeups, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        self._selector.register(self._wakeups, selectors.EVENT_READ, lambda _: self._wakeups.recv(4096))
        self._templates: dict[int, Template] = {}
        self._workers: dict[int, _Worker] = {}
        self._by_trial: dict[str, _Worker] = {}
        self._idle: list[_Worker] = []
        self._doomed: set[_Worker] = set()
        self._began: list[Task] = []
        self._held: list[tuple[float, Task, Exited]] = []
        self._ids = itertools.count()

    def start(self, task: Task, packed_config: bytes, environment: dict[str, str]) -> None:
        threads = _threads(task.resources)
        worker = self._take_idle(threads, environment)
        setup = self._setup if worker is None else None
        if worker is None:
            self.retire_idle()
            worker = self._fork(threads, environment, plain="gpu" in task.resources)
        else:
            self._began.append(task)
        worker.task, worker.outcome = task, None
        self._by_trial[task.trial_id] = worker
        environment = {**environment, ORDER_VARIABLE: worker.order_file}
        with suppress(ConnectionError):
            worker.channel.send(Order(setup, replace(task, config={}), packed_config, environment))

    def warm_up(self, resources: Mapping[str, float]) -> None:
        """Starts the template for such trials, which then loads while the driver gets ready."""
        self._template_for(_threads(resources), plain="gpu" in resources)

    def _template_for(self, threads: int, *, plain: bool) -> Template:
        if (template := self._templates.get(threads)) is None:
            template = self._templates[threads] = Template(threads, self._setup)
            self._selector.register(
                template.channel, selectors.EVENT_READ, partial(self._hear_template, template)
            )
        if not plain:
            template.preload(self._libraries)
        return template

    def _take_idle(self, threads: int, environment: dict[str, str]) -> _Worker | None:
        for worker in self._idle:
            if (worker.template.threads, worker.environment) == (threads, environment):
                self._idle.remove(worker)
                return worker
        return None

    def _fork(self, threads: int, environment: dict[str, str], *, plain: bool) -> _Worker:
        template, worker_id = self._template_for(threads, plain=plain), next(self._ids)
        channel = template.fork(worker_id, plain=plain)
        order_file = os.path.join(self._setup.staging, f"order_{os.urandom(8).hex()}")
        worker = self._workers[worker_id] = _Worker(worker_id, template, channel, environment, order_file)
        self._selector.register(worker.channel, selectors.EVENT_READ, partial(self._hear, worker))
        return worker

    def poll(self, timeout: float, handle: Handler) -> None:
        while self._began:
            task = self._began.pop()
            handle(task.trial_id, task.attempt, Began())
        while self._held and self._held[0][0] <= time.monotonic():
            _, task, outcome = self._held.pop(0)
            handle(task.trial_id, task.attempt, outcome)
            timeout = 0
        if self._held:
            timeout = min(timeout, _HOLD_S)
        for worker in list(self._doomed):
            if (left := worker.kill_at - time.monotonic()) <= 0:
                self._doomed.remove(worker)
                self._signal(worker, signal.SIGKILL)
            else:
                timeout = min(timeout, left)
        for key, _ in self._selector.select(timeout):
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
                trial_id = worker.task.trial_id
                worker.is_reply_due = True
                if (reply := handle(trial_id, worker.task.attempt, message)) is not None:
                    self.reply(trial_id, reply)

    def reply(self, trial_id: str, reply: Reply) -> None:
        if (worker := self._by_trial.get(trial_id)) is None or not worker.is_reply_due:
            return
        worker.is_reply_due = False
        with suppress(ConnectionError):
            worker.channel.send(reply)
        if reply.stop and not reply.save:
            worker.outcome = Exited()
            self._doom(worker, self._grace_s)

    def _finish(self, worker: _Worker, finished: Finished, handle: Handler) -> None:
        worker.outcome = finished.outcome
        worker.is_reply_due = False
        if finished.stays and not worker.is_signalled:
            self._doomed.discard(worker)
            worker.kill_at = math.inf
            self._idle.append(worker)
            self._end_attempt(worker, finished.outcome, handle)
        else:
            self._retire(worker, self._grace_s)
            known = set(self._libraries) if finished.imported else set()
            self._libraries += [name for name in finished.imported if name not in known]

    def _end_attempt(self, worker: _Worker, outcome: Exited, handle: Handler) -> None:
        task, worker.task = worker.task, None
        if task is not None:
            del self._by_trial[task.trial_id]
            outcome = _with_errors_of_ranks(outcome, worker)
            if not worker.is_signalled and "SIGTERM" in (outcome.error or "").rpartition("\n")[2]:
                # A job manager signals every process. If the driver is next, this is no failure.
                self._held.append((time.monotonic() + _HOLD_S, task, outcome))
            else:
                handle(task.trial_id, task.attempt, outcome)

    def _hear_template(self, template: Template, handle: Handler) -> None:
        if (messages := template.channel.available()) is None:
            self._lose_template(template, handle)
        for kind, worker_id, number in messages or ():
            worker = self._workers[worker_id]
            if kind == "gone":
                self._hear(worker, handle)
                self._forget(worker, worker.outcome or Exited(self._explain_exit(worker, number)), handle)
            else:
                worker.pid = number
                if worker.task is not None:
                    handle(worker.task.trial_id, worker.task.attempt, Began())

    def _lose_template(self, template: Template, handle: Handler) -> None:
        self._selector.unregister(template.channel)
        del self._templates[template.threads]
        code = template.wait(_CLOSING_GRACE_S)
        error = f"The process that starts trials {describe_exit(code)}."
        error += " Its own error went to the run's standard error." if code > 0 else ""
        self._libraries = []  # In case importing one of them is what ended it.
        for worker in [worker for worker in self._workers.values() if worker.template is template]:
            if worker.pid is not None:
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(worker.pid, signal.SIGKILL)
            self._forget(worker, worker.outcome or Exited(error, lost_node=True), handle)

    def _forget(self, worker: _Worker, outcome: Exited, handle: Handler) -> None:
        self._stop_listening(worker)
        worker.channel.close()
        del self._workers[worker.id]
        self._doomed.discard(worker)
        if worker in self._idle:
            self._idle.remove(worker)
        self._end_attempt(worker, outcome, handle)

    def _stop_listening(self, worker: _Worker) -> None:
        if worker.is_listening:
            worker.is_listening = False
            self._selector.unregister(worker.channel)

    def _explain_exit(self, worker: _Worker, code: int) -> str:
        error = f"The trial's process {describe_exit(code)}."
        if worker.task is None or self._setup.output_files is None:
            return error
        tail = last_lines(os.path.join(worker.task.trial_dir, self._setup.output_files[1]))
        return f"Its last output:\n{tail}\n{error}" if tail else error

    def kill(self, trial_id: str, grace: float) -> None:
        if (worker := self._by_trial.get(trial_id)) is not None:
            if grace > 0 and worker.outcome is None:
                self._signal(worker, signal.SIGTERM)
            worker.is_signalled = True
            self._doom(worker, grace)

    def _signal(self, worker: _Worker, number: int) -> None:
        worker.is_signalled = True
        worker.template.signal(worker.id, number)

    def _doom(self, worker: _Worker, grace: float) -> None:
        worker.kill_at = min(worker.kill_at, time.monotonic() + grace)
        self._doomed.add(worker)

    def _retire(self, worker: _Worker, grace: float) -> None:
        worker.channel.finish_sending()
        self._doom(worker, grace)

    def retire_idle(self) -> None:
        """Waits until they have gone, since one may hold a GPU that the next trial is about to get."""
        idle, self._idle = self._idle, []
        for worker in idle:
            self._retire(worker, _CLOSING_GRACE_S)
        deadline = time.monotonic() + _CLOSING_GRACE_S
        for worker in idle:
            while _is_alive(worker.pid) and time.monotonic() < deadline + 1:
                if time.monotonic() > deadline and not worker.is_signalled:
                    self._signal(worker, signal.SIGKILL)
                time.sleep(0.001)

    def wake(self) -> None:
        with suppress(OSError):
            self._waker.send(b"\0")

    def close(self) -> None:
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


def _with_errors_of_ranks(outcome: Exited, worker: _Worker) -> Exited:
    """All that the trial's own process sees of those is a broken connection, or a signal."""
    if outcome.error is not None:
        with suppress(OSError), open(rank_note(worker.order_file), errors="replace") as file:
            if errors := file.read().strip():
                return replace(outcome, error=f"{outcome.error}\n\nAnother rank had failed:\n{errors}")
    return outcome


def _threads(resources: Mapping[str, float]) -> int:
    return max(1, int(resources.get("cpu", 1)))


def _is_alive(pid: int | None) -> bool:
    if pid is None:
        return False
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
