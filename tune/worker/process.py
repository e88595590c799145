"""A worker process: takes orders from its channel until it is no longer needed."""

from __future__ import annotations

import atexit
import faulthandler
import functools
import itertools
import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from resource import RUSAGE_CHILDREN, getrusage
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from tune.core.messages import Exited, Finished, Order, Reply, Report, Saved
from tune.shipping import log_setup
from tune.shipping.interpreter import LOADING_VARIABLE
from tune.shipping.libraries import is_installed
from tune.shipping.packing import PARAMETERS_FILE, TRAINABLE_FILE, stand_in_for_script, unpack, unpack_file
from tune.shipping.startup.sitecustomize import ORDER_VARIABLE
from tune.worker import kernel
from tune.worker.attempt import AttemptRunner, describe_error
from tune.worker.channel import Channel
from tune.worker.session import StopTrial, Surroundings, stop_current_trial

_FIRST_RANK_FAILED = "\0"
TOLD_TO_END = "The trial's process was told to end by SIGTERM."

SET_BY_LIBRARIES = ("KMP_", "TORCHINDUCTOR_", "_")
"""How the names of variables begin that libraries set for themselves as they are imported."""

_given_environment = dict(os.environ)


class Setup(Surroundings, frozen=True, kw_only=True):
    """The first message that a worker gets. Orders follow."""

    bundle: str
    argv: list[str]
    reuse: bool
    output_files: tuple[str, str] | None
    snapshot: str
    """The folder with the user's code as it was at the start. Empty where trials run from copies."""
    searches: str
    logging: bytes
    missing_library_hint: str = ""
    """Follows the error of a trial that lacks a module."""
    environment: dict[str, str] = msgspec.field(default_factory=dict)
    """This worker's own variables: its devices and its order file."""
    outlasts_sigterm: bool = False
    """Whether a class's instance goes on after one SIGTERM that is not the driver's, so that it can save."""


class Trainer(AttemptRunner):
    """Runs orders with the stored trainable, which it loads for the first."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(None, setup, keep_instance=setup.reuse)
        self._setup = setup
        self._has_parameters = True

    def attempt(self, order: Order) -> Exited:
        """Runs one, and tells how it ended, also if the trainable, its data or the config cannot load."""
        try:
            redirect_output(order.task.trial_dir, self._setup.output_files or ())
            exited = self._load_and_run(order)
        except StopTrial:
            return Exited()
        except BaseException as error:
            self.failure = error
            exited = Exited(describe_error(error))
        if isinstance(self.failure, ModuleNotFoundError):
            return replace(exited, error=f"{exited.error}{self._setup.missing_library_hint}")
        return exited

    def _load_and_run(self, order: Order) -> Exited:
        sys.argv[:] = self._setup.argv
        os.environ.update(order.variables)
        if self.target is None:
            os.environ[LOADING_VARIABLE] = "1"
            self.target = unpack_file(self._setup.bundle, TRAINABLE_FILE)
            log_setup.restore(self._setup.logging)
        # Mapped again for each trial, so that none sees what an earlier one wrote into them.
        parameters = unpack_file(self._setup.bundle, PARAMETERS_FILE) if self._has_parameters else {}
        self._has_parameters = bool(parameters)
        task = replace(order.task, config=unpack(order.packed_config))
        os.environ.pop(LOADING_VARIABLE, None)
        return self.run(task, parameters)


def give_variables(variables: Mapping[str, str]) -> None:
    """Sets the driver's variables, which are not to be taken for ones that a trial has set."""
    os.environ.update(variables)
    _given_environment.update(variables)


def kill_note(order_file: str) -> str:
    """The file by which a worker that `outlasts_sigterm` knows the driver's signal from any other.

    There is one for all ranks, whose order files differ in their extensions.
    """
    return f"{os.path.splitext(order_file)[0]}.killed"


def rank_note(order_file: str) -> str:
    """The file that a further rank makes when it joins, and writes its error to."""
    return f"{order_file}.ranks"


def errors_of_ranks(order_file: str) -> str:
    """Those that came before the trial's own process failed. Later ones are only its consequence."""
    with suppress(OSError), open(rank_note(order_file), encoding="utf-8") as file:
        return file.read().partition(_FIRST_RANK_FAILED)[0].strip()
    return ""


def _note_failure_of_first_rank(order_file: str) -> None:
    if os.path.exists(note := rank_note(order_file)):
        with suppress(OSError), open(note, "a", encoding="utf-8") as file:
            file.write(_FIRST_RANK_FAILED)


class Worker:
    """Carries out the orders that come on a channel, and sends its trials' messages there."""

    def __init__(self, channel: Channel, setup: Setup) -> None:
        self._channel = channel
        self._setup = setup
        self._trainer = Trainer(replace(self._setup, send=self._send))
        self._order_file = self._setup.environment[ORDER_VARIABLE]
        self._pickled_setup = pickle.dumps((sys.path, self._setup))
        self._modules_before = len(sys.modules)
        self._was_terminated = False
        self._has_outlasted = False
        self._ended_children: object = None
        """What the children that had ended by the latest message had used."""

    def serve(self) -> None:
        """Until it is no longer needed."""
        give_variables(self._setup.environment)
        signal.signal(signal.SIGTERM, self._unwind)
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
        try:
            while self._carry_out(self._channel.receive()):
                pass
        finally:
            with suppress(OSError):
                os.remove(self._order_file)
            self._trainer.close()

    def _unwind(self, *_: object) -> None:
        if self._setup.outlasts_sigterm and not self._has_outlasted and self._can_finish_step():
            self._has_outlasted = True
        elif not self._was_terminated:
            self._was_terminated = True
            stop_current_trial()

    def _can_finish_step(self) -> bool:
        """Any children have had the signal too, and a step that went on without them could be wrong."""
        is_killed = os.path.exists(kill_note(self._order_file))
        has_had_children = kernel.child_pids() or getrusage(RUSAGE_CHILDREN) != self._ended_children
        return self._trainer.instance is not None and not (is_killed or has_had_children)

    def _carry_out(self, order: Order) -> bool:
        """Returns whether the worker stays for another order."""
        # Only a process that joins the trial reads this, so a full disk is not yet a reason to fail.
        with suppress(OSError):
            os.pwrite(self._order_descriptor, self._pickled_setup + pickle.dumps(order), 0)
        exited = self._trainer.attempt(order)
        if exited.error:
            _note_failure_of_first_rank(self._order_file)
        if self._was_terminated and not exited.returned:
            exited = Exited(TOLD_TO_END)
        had_sigterm = (
            self._was_terminated or getattr(self._trainer.failure, "returncode", 0) == -signal.SIGTERM
        )
        flush_output()
        stays = self._setup.reuse and exited.error is None and self._is_fit_for_reuse()
        imported = [] if stays else _newly_imported(self._modules_before)
        self._channel.send(Finished(exited, had_sigterm, stays, imported))
        return stays

    @functools.cached_property
    def _order_descriptor(self) -> int:
        """Kept open, since opening costs more than a short trial does, above all on a network's disk."""
        return os.open(self._order_file, os.O_WRONLY | os.O_CREAT, 0o600)

    def _is_fit_for_reuse(self) -> bool:
        """What a trial leaves running goes with its worker, unless a kept instance may own it."""
        if os.path.exists(rank_note(self._order_file)):
            return False  # It is still set up as the first of several ranks.
        return self._trainer.instance is not None or not (
            kernel.has_children() or _has_thread_that_may_report()
        )

    def _send(self, message: Report | Saved) -> Reply:
        if self._setup.outlasts_sigterm:
            self._ended_children = getrusage(RUSAGE_CHILDREN)
        try:
            self._channel.send(self._wrapped(message))
            reply: Reply = self._channel.receive()
        except (EOFError, ConnectionError):
            return Reply(stop=True)
        return reply

    def _wrapped(self, message: Report | Saved) -> object:
        return message


def _has_thread_that_may_report() -> bool:
    """Whether another thread is in the trial's code, or is about to call it. A library's idle one is not."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    if not frames:
        return False
    modules = {
        frame.f_globals.get("__name__") for top in frames.values() for frame, _ in traceback.walk_stack(top)
    }
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            call = None if thread.finished.is_set() else thread.function
        else:
            call = getattr(thread, "_target", None)
        while isinstance(call, functools.partial):
            call = call.func
        modules.update(getattr(each, "__module__", None) for each in (call, thread.run))
    return any(_may_report(name) for name in modules if name is not None)


def _may_report(module: str) -> bool:
    """The trainable can be in an installed package too, which then has imported this one."""
    return module not in sys.builtin_module_names and (
        module.startswith("tune.")
        or not is_installed(module)
        or not {"tune", "report"}.isdisjoint(vars(sys.modules[module]))
    )


def redirect_output(trial_dir: str, names: tuple[str, ...]) -> None:
    """Appends this process's standard output and error to these files of the trial's."""
    if not names:
        return
    os.makedirs(trial_dir, exist_ok=True)
    for name in dict.fromkeys(names):
        descriptor = os.open(os.path.join(trial_dir, name), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        for stream, wanted in enumerate(names, start=1):
            if wanted == name:
                os.dup2(descriptor, stream)
        os.close(descriptor)


def flush_output() -> None:
    """Even if the trial has closed or replaced the streams."""
    with suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()


def _newly_imported(modules_before: int) -> list[str]:
    # From the end, since to touch a name is to copy its page of the template's memory.
    latest = list(itertools.islice(reversed(sys.modules), max(len(sys.modules) - modules_before, 0)))
    if not (new := list(filter(is_installed, reversed(latest)))):
        return []
    changed = (key for key, value in os.environ.items() if _given_environment.get(key) != value)
    if all(key.startswith(SET_BY_LIBRARIES) for key in changed):
        return new
    # The trial may have set a variable that a library reads as it is imported, such as KERAS_BACKEND.
    loaded = sys.modules.keys() - latest
    return [name for name in new if name.partition(".")[0] in loaded]


def run_and_exit(serve: Callable[[], None]) -> NoReturn:
    """Ends as Python would, with threads joined and exit handlers run, but without the slow teardown."""
    try:
        faulthandler.enable()
        stand_in_for_script()
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]
        with suppress(EOFError, ConnectionError, StopTrial):
            serve()
    except BaseException as error:
        print(describe_error(error), file=sys.stderr)
    finally:
        with suppress(BaseException):
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
        flush_output()
        os._exit(0)
