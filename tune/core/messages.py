"""What passes between the runner and a trial, through an executor."""

from __future__ import annotations

from typing import Any

import msgspec


class Task(msgspec.Struct, frozen=True):
    """One attempt at a trial. Paths are absolute, on the driver's machine."""

    trial_id: str
    attempt: int
    name: str
    config: dict[str, Any]
    seed: int
    resources: dict[str, float]
    trial_dir: str
    checkpoint: str | None = None
    checkpoint_metrics: dict[str, Any] = msgspec.field(default_factory=dict)
    iteration: int = 0
    """Steps trained up to the checkpoint."""
    is_watched: bool = True
    """Whether anything may end the trial before its own end."""
    time_limit_s: float | None = None
    """The shorter of the run's time budget and a trial's time limit."""
    split_seed: int = 0


class _Tagged(msgspec.Struct, frozen=True, tag_field="type", omit_defaults=True):
    pass


class Began(_Tagged, frozen=True, tag="began"):
    """The attempt has its worker. A trial's time limit counts from here, or else from its first report.

    An executor need not send it for a task without a time limit.
    """


class Report(_Tagged, frozen=True, tag="report"):
    """A result. The trial waits for the reply."""

    metrics: dict[str, Any]
    seconds: float
    staged: str | None = None
    """A checkpoint's folder under the job's staging folder, for the driver to commit."""
    can_save: bool = False
    """Whether the trial can save when the reply asks."""
    is_last: bool = False
    """Whether this is the value that the function returned."""
    worker: tuple[str, int] | None = None
    """Host name and process id, with an attempt's first report."""
    ignored_checkpoint: bool = False
    """The function saves a checkpoint, or ends, without having asked for the one that it was given."""
    has_unread_checkpoint: bool = False
    """The function has not yet asked for the checkpoint that it was given. It still may."""


class Saved(_Tagged, frozen=True, tag="saved"):
    """The checkpoint that a reply asked for. The trial waits for the reply."""

    staged: str


class Exited(_Tagged, frozen=True, tag="exited"):
    """The attempt is over and its resources are free. Every attempt ends with exactly one of these."""

    error: str | None = None
    lost_node: bool = False
    """Its machine went away, which may not be the trial's fault."""
    returned: bool = False
    """The trainable came to its end by itself."""
    disk_full: bool = False
    """It failed while the disk had no room, which stops the run and is not held against the trial."""
    is_fatal: bool = False
    """Every trial would fail with this error, so the run ends."""
    lacks_metric: bool = False
    """The error is that it came to its end without the metric."""
    evicted: bool = False
    """Its batch job was cancelled, preempted or out of time. That is never held against the trial."""
    is_hopeless: bool = False
    """A retry would fail alike."""


Message = Began | Report | Saved | Exited


class Reply(msgspec.Struct, frozen=True):
    """The runner's answer to a `Report` or a `Saved`."""

    stop: bool = False
    """Unwind and exit; a class trainable saves first if asked."""
    save: bool = False


class Order(msgspec.Struct, frozen=True):
    """An attempt for a worker process to run. The task's own config is empty."""

    task: Task
    packed_config: bytes
    """Unpacked last, because that can import libraries."""
    variables: dict[str, str] = msgspec.field(default_factory=dict)
    """A rank's, for this attempt."""


class Finished(msgspec.Struct, frozen=True):
    """A worker's last message about an attempt."""

    exited: Exited
    had_sigterm: bool
    """Whether SIGTERM ended the trial, or a program that it ran."""
    stays: bool
    """Whether the worker waits for another order."""
    imported: list[str]
    """Installed modules that the trial had to import, which the template could have ready."""
