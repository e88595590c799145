"""What a running trial can call: `report`, `get_checkpoint` and `get_context`."""

from __future__ import annotations

import os
import re
import shutil
import socket
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

from tune.core.checkpoint import Checkpoint
from tune.core.errors import TuneError
from tune.core.messages import Reply, Report, Saved, Task
from tune.worker.metrics import plain_metrics

_OUR_FILES = re.compile(
    r"checkpoint_\d{6,}(_from_\w+)?|result\.json|progress\.csv|output\.log|events\.out\..*\.tune"
)
_LARGE_FILE = 1 << 20


class StopTrial(BaseException):
    """Unwinds a trial that is to stop or pause. Not an `Exception`, so `except Exception` lets it pass."""


@dataclass(frozen=True)
class TrialContext:
    """Which trial this is."""

    trial_id: str
    trial_name: str
    experiment_name: str
    seed: int
    """The same for the whole trial, through pauses and retries."""
    node_id: str
    resources: Mapping[str, float]
    _trial_dir: str = field(repr=False)

    @property
    def trial_dir(self) -> str:
        """A folder for this trial's own files."""
        os.makedirs(self._trial_dir, exist_ok=True)
        return self._trial_dir


@dataclass(frozen=True, kw_only=True)
class Surroundings:
    """What an executor gives all the attempts in one process."""

    send: Callable[[Report | Saved], Reply]
    staging: str
    experiment_name: str
    metrics: tuple[str, ...] = ()
    node_id: str = field(default_factory=socket.gethostname)
    chdir_to_trial_dir: bool = False
    is_further_rank: bool = False
    """Whether this process has joined a trial that another one reports for."""
    has_two_logs: bool = False
    """Whether standard output and error go to different files."""


class Session:
    """One attempt's line to the runner."""

    def __init__(self, task: Task, surroundings: Surroundings) -> None:
        self.task, self.surroundings = task, surroundings
        self.context = TrialContext(
            task.trial_id,
            task.name,
            surroundings.experiment_name,
            task.seed,
            surroundings.node_id,
            task.resources,
            task.trial_dir,
        )
        self.is_stopping = False
        self.is_saved = True
        """Whether the latest result has a checkpoint."""
        self.endings = ExitStack()
        """What libraries' integrations have to do when the attempt ends. It sees the attempt's exception."""
        self._checkpoint = (
            None if task.checkpoint is None else Checkpoint(task.checkpoint, task.checkpoint_metrics)
        )
        self._is_checkpoint_unread = task.checkpoint is not None
        self.reports = 0
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._step_began = time.perf_counter()

    def checkpoint(self) -> Checkpoint | None:
        self._is_checkpoint_unread = False
        return self._checkpoint

    def report(
        self,
        metrics: Any,
        checkpoint: Checkpoint | None = None,
        *,
        save: Callable[[str], None] | None = None,
        is_last: bool = False,
        ignored_checkpoint: bool = False,
    ) -> None:
        """`save` writes the trial's state to a folder, if the runner asks for it."""
        if self.surroundings.is_further_rank:
            return
        if os.getpid() != self._pid:
            raise TuneError(
                "tune.report() was called in a child process. Call it in the trial's own process."
            )
        with self._lock:
            if self.is_stopping:
                raise StopTrial
            seconds, is_first = time.perf_counter() - self._step_began, self.reports == 0
            message = Report(
                plain_metrics(metrics),
                seconds,
                staged=None if checkpoint is None else self._stage(partial(self._copy, checkpoint)),
                can_save=save is not None,
                is_last=is_last,
                has_unread_checkpoint=self._is_checkpoint_unread,
                worker=(socket.gethostname(), self._pid) if is_first else None,
                ignored_checkpoint=ignored_checkpoint
                or ((checkpoint is not None or is_last) and self._is_checkpoint_unread),
            )
            self.reports += 1
            self.is_saved = checkpoint is not None
            reply = self.surroundings.send(message)
            if reply.save and save is not None:
                is_stopping = self.surroundings.send(Saved(self._stage(save))).stop
                self.is_saved = True
                reply = Reply(stop=reply.stop or is_stopping)
            if reply.stop:
                self.is_stopping = True
                raise StopTrial
            self._step_began = time.perf_counter()

    def close(self) -> None:
        """Waits for a report that another thread is making, whose reply nobody else may read."""
        self.is_stopping = True
        with self._lock:
            pass

    def _copy(self, checkpoint: Checkpoint, staged: str) -> None:
        """A folder such as `trial_dir` or `.` holds earlier checkpoints, which would double at every step."""
        if checkpoint._path is None:
            checkpoint.to_directory(staged)
            return
        trial_dir, staging = (
            os.path.realpath(self.task.trial_dir),
            os.path.realpath(self.surroundings.staging),
        )

        def ours(folder: str, names: list[str]) -> list[str]:
            folder = os.path.realpath(folder)
            if folder == trial_dir:
                return [name for name in names if _OUR_FILES.fullmatch(name)]
            return names if folder == staging or {"journal.jsonl", ".lock"} <= set(names) else []

        shutil.copytree(checkpoint.path, staged, ignore=ours, dirs_exist_ok=True)

    def _stage(self, write: Callable[[str], object]) -> str:
        staged = os.path.join(self.surroundings.staging, os.urandom(8).hex())
        os.makedirs(staged)
        write(staged)
        # The driver syncs every file. Doing the large ones here keeps other trials from waiting for it.
        for parent, _, names in os.walk(staged):
            for path in (os.path.join(parent, name) for name in names):
                if os.path.getsize(path) > _LARGE_FILE:
                    with open(path, "rb") as file:
                        os.fsync(file.fileno())
        return staged


_session: Session | None = None


@contextmanager
def active(session: Session) -> Iterator[None]:
    global _session
    outer, _session = _session, session
    try:
        yield
    finally:
        _session = outer


def stop_current_trial() -> NoReturn:
    """For signal handlers. If the trial swallows this, its next report raises it again."""
    if _session is not None:
        _session.is_stopping = True
    raise StopTrial


def current_session() -> Session | None:
    return _session


def report(
    metrics: Mapping[str, Any] | float | None = None,
    *,
    checkpoint: Checkpoint | str | os.PathLike[str] | None = None,
    **more_metrics: Any,
) -> None:
    """Records a result, as a dict or as keywords, with a checkpoint or a folder to make one from.

    When it returns, both are stored. If the trial is to stop or pause it does not return, but unwinds
    the function, so that `finally` blocks run.
    """
    if isinstance(checkpoint, str | os.PathLike) and not isinstance(checkpoint, Checkpoint):
        checkpoint = Checkpoint.from_directory(checkpoint)
    if checkpoint is not None and not isinstance(checkpoint, Checkpoint):
        raise TuneError(
            f"checkpoint= cannot be a {type(checkpoint).__name__}. "
            "Use tune.Checkpoint.from_dict(...) or tune.Checkpoint.from_directory(...)."
        )
    if metrics is None:
        metrics = more_metrics
    elif more_metrics:
        metrics = {**plain_metrics(metrics), **more_metrics}
    if _session is None:
        warnings.warn("tune.report() was called outside a trial, so nothing is recorded.", stacklevel=2)
    else:
        _session.report(metrics, checkpoint)


def get_checkpoint() -> Checkpoint | None:
    """The checkpoint that this trial should continue from, or None if it starts afresh."""
    return None if _session is None else _session.checkpoint()


def get_context() -> TrialContext:
    """This trial's id, folder and seed. Outside a trial: seed 0 and the working directory."""
    if _session is None:
        return TrialContext("no_trial", "no_trial", "", 0, socket.gethostname(), {}, os.getcwd())
    return _session.context
