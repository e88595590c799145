"""The older calls that a running trial makes."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tune.compat.attributes import as_placement_group
from tune.compat.old_classes import restored_metrics, with_derived_metrics
from tune.core.checkpoint import Checkpoint
from tune.core.errors import TuneError
from tune.integration._reporting import save_with_latest_result
from tune.worker.session import Session, current_session, get_checkpoint, get_context, report


class _HoldingReport:
    """Takes the place of a session's `report`, to hand a saved folder to the next result."""

    def __init__(self, session: Session) -> None:
        self._report = session.report
        self.folder: str | None = None

    def __call__(self, metrics: Any, checkpoint: Checkpoint | None = None, **keywords: Any) -> None:
        if checkpoint is None and self.folder is not None:
            checkpoint = Checkpoint(self.folder)
        try:
            self._report(metrics, checkpoint, **keywords)
        finally:
            self.hold(None)

    def hold(self, folder: str | None) -> None:
        if self.folder not in (None, folder):
            shutil.rmtree(str(self.folder), ignore_errors=True)
        self.folder = folder


@contextmanager
def checkpoint_dir(step: Any = None) -> Iterator[str]:
    """A folder to save into, which becomes the checkpoint of the next result. That result gives its step."""
    folder = make_checkpoint_dir(step)
    yield folder
    save_checkpoint(folder)


def make_checkpoint_dir(step: Any = None) -> str:
    """A folder to save into and to pass to `save_checkpoint`."""
    session = current_session()
    parent = None if session is None else session.surroundings.staging
    return tempfile.mkdtemp(prefix=f"checkpoint_{step}_", dir=parent)


def save_checkpoint(checkpoint: str | os.PathLike[str]) -> None:
    """Takes a folder from `make_checkpoint_dir`, or a file in one."""
    if (session := current_session()) is None:
        return
    staging = session.surroundings.staging
    name = os.path.relpath(checkpoint, staging).split(os.sep)[0]
    if not name.startswith("checkpoint_"):
        raise TuneError(f"save_checkpoint needs a path from tune.make_checkpoint_dir(), not {checkpoint!r}.")
    holder = vars(session).setdefault("report", _HoldingReport(session))
    holder.hold(os.path.join(staging, name))


def keep_unreported_checkpoint() -> None:
    """For a function that saves after its last report."""
    session = current_session()
    holder = vars(session).get("report") if session else None
    if session is None or holder is None or (folder := holder.folder) is None:
        return
    if session.reports:
        save_with_latest_result(Checkpoint(folder).to_directory, even_if_saved=True)
    else:
        report({})


def is_session_enabled() -> bool:
    """Whether this code runs in a trial."""
    return current_session() is not None


def get_trial_dir() -> str:
    """The folder for this trial's own files."""
    return get_context().trial_dir


def get_trial_id() -> str:
    """This trial's id."""
    return get_context().trial_id


def get_trial_name() -> str:
    """This trial's name in the table."""
    return get_context().trial_name


def get_experiment_name() -> str:
    """The name of this trial's experiment."""
    return get_context().experiment_name


def get_trial_resources() -> Any:
    """What this trial was given, as a `PlacementGroupFactory`."""
    return as_placement_group(get_context().resources)


class StatusReporter:
    """A function's `reporter` argument: `reporter(mean_loss=0.1)`."""

    def __init__(self) -> None:
        self._previous: Mapping[str, Any] = restored_metrics()
        context = get_context()
        self.trial_id, self.trial_name, self.logdir = context.trial_id, context.trial_name, context.trial_dir

    def __call__(self, **metrics: Any) -> None:
        self._previous = with_derived_metrics(metrics, self._previous)
        report(self._previous)

    def get_checkpoint(self) -> str | None:
        checkpoint = get_checkpoint()
        return None if checkpoint is None else checkpoint.path
