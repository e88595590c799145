"""The template process: imports libraries once, forks a worker for each trial, and ends what they leave.

It is started by exec and runs no user code, because a child forked after one OpenMP call hangs. It has
its own session, so it outlives a driver that is killed, and then ends every worker.
"""

from __future__ import annotations

import gc
import importlib
import os
import select
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from tune.core.garbage import rarely_collecting
from tune.shipping.interpreter import python_command
from tune.shipping.startup import sitecustomize
from tune.worker import kernel
from tune.worker.channel import Channel
from tune.worker.main import serve_and_exit
from tune.worker.process import flush_output, give_variables

_CANNOT_FORK = frozenset({"jax", "jaxlib", "tensorflow"})
_HARMLESS_THREADS = ("jemalloc_bg_thd",)
_FIRST_USES: dict[str, Callable[[Any], object]] = {
    "numpy": lambda _: importlib.import_module("numpy.random"),
    # scikit-learn asks this of every input. It looks for plug-ins in each installed package.
    "narwhals.dependencies": lambda module: module.is_into_dataframe(None),
}
"""What libraries put off until it is needed, and so would do again in every worker."""


def main(descriptor: int) -> NoReturn:
    """The whole life of the process, which talks to the driver on this descriptor."""
    # Python warns of a fork beside any thread, also of those that are known here to do no harm.
    warnings.filterwarnings("ignore", category=DeprecationWarning, module=__name__)
    template = _Template(Channel.adopt(descriptor))
    try:
        with suppress(EOFError, ConnectionError):
            template.serve()
    finally:
        template.end_everything()
    os._exit(0)


class _Template:
    """Obeys the commands of `executors.templates.Template`.

    Answers `("began", id, pid)`, and `("gone", id, exit code)` once the worker's whole tree has ended.
    """

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._driver = os.getppid()
        self._workers: dict[int, str] = {}
        self._can_fork = kernel.IS_FORK_SAFE
        self._mark = f"TUNE_WORKER_OF_{os.getpid()}"
        """Where orphans cannot be adopted, this variable tells whose they are."""
        self._wakeups, self._wakeup_writer = os.pipe()
        os.set_blocking(self._wakeup_writer, False)
        kernel.adopt_orphans()
        self._watch_signals()

    def _watch_signals(self) -> None:
        signal.set_wakeup_fd(self._wakeup_writer, warn_on_full_buffer=False)
        # A job scheduler signals every process; the driver decides how the run ends.
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)

    def serve(self) -> None:
        waiting = select.poll()
        waiting.register(self._channel, select.POLLIN)
        waiting.register(self._wakeups, select.POLLIN)
        # The socket stays open if a fork of the driver holds it, so the parent is watched as well.
        while os.getppid() == self._driver:
            for descriptor, _ in waiting.poll(1000):
                if descriptor == self._wakeups:
                    os.read(self._wakeups, 4096)
                    self._reap()
                else:
                    for command in self._channel.receive_with_descriptors():
                        self._obey(command)

    def _obey(self, command: tuple[object, ...]) -> None:
        match command:
            case ("catch up", list(path), dict(variables)):
                sys.path[:] = path
                importlib.invalidate_caches()
                give_variables(variables)
            case ("join", dict(variables)):
                give_variables(variables)
                sitecustomize.install()
            case ("import", list(names)):
                self._import(names)
            case ("fork", str(worker_id), bool(plain)):
                self._fork(worker_id, self._channel.descriptors.pop(0), plain=plain or not self._can_fork)
            case ("signal", str(worker_id), int(number)):
                for pid in [pid for pid, known in self._workers.items() if known == worker_id]:
                    kernel.send_signal(-pid if number == signal.SIGKILL else pid, number)

    def _import(self, names: list[str]) -> None:
        self._can_fork = self._can_fork and _CANNOT_FORK.isdisjoint(name.partition(".")[0] for name in names)
        if not self._can_fork:
            return
        # An import can take long. Until it is over, a dead driver must end this process some other way.
        finished = threading.Event()
        watcher = threading.Thread(target=self._end_if_driver_goes, args=(finished,))
        watcher.start()
        with rarely_collecting():
            _import_all(names)
        finished.set()
        watcher.join()
        self._watch_signals()
        self._can_fork = _CANNOT_FORK.isdisjoint(sys.modules) and not _has_threads()
        gc.freeze()  # Or each child's first collection would copy every page.

    def _end_if_driver_goes(self, finished: threading.Event) -> None:
        hangup = select.poll()
        hangup.register(self._channel, getattr(select, "POLLRDHUP", select.POLLHUP))
        while not finished.wait(0.1):
            if os.getppid() != self._driver or hangup.poll(0):
                self.end_everything()
                os._exit(0)

    def _fork(self, worker_id: str, descriptor: int, *, plain: bool) -> None:
        if (pid := os.fork()) == 0:
            if not kernel.ADOPTS_ORPHANS:
                os.environ[self._mark] = worker_id
            self._become_worker(descriptor, plain=plain)
        os.close(descriptor)
        with suppress(OSError):
            os.setpgid(pid, pid)  # Here too, so that the group exists before any signal is sent to it.
        self._workers[pid] = worker_id
        self._channel.send(("began", worker_id, pid))

    def _become_worker(self, descriptor: int, *, plain: bool) -> NoReturn:
        try:
            os.setpgid(0, 0)
            kernel.signal_on_parent_death(signal.SIGKILL)
            kernel.adopt_orphans()
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP):
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            self._channel.close()
            os.close(self._wakeups)
            os.close(self._wakeup_writer)
            if plain:
                os.set_inheritable(descriptor, True)
                os.execv(sys.executable, python_command("tune.worker.main", "serve_and_exit", descriptor))
            serve_and_exit(descriptor)
        finally:
            os._exit(1)

    def _reap(self) -> None:
        ended = []
        with suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if (worker_id := self._workers.pop(reaped[0], None)) is not None:
                    kernel.send_signal(-reaped[0], signal.SIGKILL)
                    ended.append((worker_id, os.waitstatus_to_exitcode(reaped[1])))
        if ended:
            self._end_orphans()
        for worker_id, code in ended:
            self._channel.send(("gone", worker_id, code))

    def _end_orphans(self) -> None:
        out_of_reach: set[int] = set()
        while orphans := self._orphans() - out_of_reach:
            out_of_reach.update(pid for pid in orphans if not kernel.send_signal(pid, signal.SIGKILL))
            for pid in orphans - out_of_reach:
                with suppress(ChildProcessError):
                    os.waitpid(pid, 0)

    def _orphans(self) -> set[int]:
        if kernel.ADOPTS_ORPHANS:
            # A live worker adopts its own, so any other child of this process is a dead worker's.
            return set(kernel.child_pids()) - self._workers.keys()
        marked = kernel.marked_processes(self._mark)
        return {pid for pid, worker_id in marked.items() if worker_id not in self._workers.values()}

    def end_everything(self) -> None:
        for pid in self._workers:
            kernel.send_signal(-pid, signal.SIGKILL)
        self._workers.clear()
        self._end_orphans()


def _import_all(names: list[str]) -> None:
    """In silence: what they print has been shown before, and one that fails will fail again in the trial."""
    originals = {stream: os.dup(stream) for stream in (1, 2)}
    with open(os.devnull, "wb") as nowhere:
        for stream in originals:
            os.dup2(nowhere.fileno(), stream)
    for name in names:
        with suppress(BaseException):
            importlib.import_module(name)
    for name, first_use in _FIRST_USES.items():
        if name in sys.modules:
            with suppress(Exception):
                first_use(sys.modules[name])
    flush_output()  # Or every worker would inherit the buffer, and print it.
    for stream, original in originals.items():
        os.dup2(original, stream)
        os.close(original)


def _has_threads() -> bool:
    """Threads do not survive a fork, and a library that waits for one of its own would hang."""
    if threading.active_count() > 1:
        return True
    for _ in range(20):  # A thread that has just been joined is listed for a moment longer.
        if sum(name not in _HARMLESS_THREADS for name in kernel.native_thread_names()) <= 1:
            return False
        # OpenBLAS ends its threads before any fork, so those do not count.
        if (pid := os.fork()) == 0:
            os._exit(0)
        os.waitpid(pid, 0)
    return True
