"""What can happen in an experiment. Each event is one journal record: these fields are the stored format."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from tune.core.commands import Command
from tune.core.ranking import Constraint, Objective
from tune.core.trial import Decision, Role, Status, StopReason

RunEndReason = Literal["finished", "time_budget", "stop_all", "fail_fast", "interrupted", "user"]
"""Why a run ended."""

RESUMABLE: tuple[RunEndReason, ...] = ("interrupted", "user")
"""After these, unfinished trials are left as they are."""

Cause = Literal["failure", "lost_node", "lost_lease", "ignored_checkpoint", "driver"]
"""Why an attempt was interrupted. Only a failure counts towards `max_failures`."""


class Event(msgspec.Struct, frozen=True, tag_field="type", omit_defaults=True, gc=False):
    """The base of every event."""

    time: float
    """Seconds since 1970, on the executor's clock."""


class RunStarted(Event, frozen=True, tag="run_started"):
    """A driver took the experiment on, for the first time or to resume it."""

    seed: int
    objectives: list[Objective]
    space: dict[str, Any]
    settings: dict[str, Any]
    planned: int | None
    """How many trials the experiment should have in all, if that is known."""
    parallelism: int
    mutated: list[str] = msgspec.field(default_factory=list)
    """Parameters, as `a/b`, that the scheduler changes while trials run."""
    constraints: list[Constraint] = msgspec.field(default_factory=list)
    environment: dict[str, str] = msgspec.field(default_factory=dict)
    """Versions by name, and `git_commit`."""
    only_confirms: bool = False
    """Whether it leaves the search as it stands, and only trains the best configs again."""
    fingerprint: dict[str, str] = msgspec.field(default_factory=dict)
    """A digest of each thing that gives this run's scores their meaning, by its name. Empty if unknown."""
    kept_changes: list[str] = msgspec.field(default_factory=list)
    """What differs from the run before, and was accepted with `on_change="keep"`."""
    source_digest: str | None = None
    """Of the program and its arguments, by which a job that was merely started again is known."""
    warm_start: dict[str, Any] = msgspec.field(default_factory=dict)
    """The earlier experiments that this one has learnt from, by their paths from the folder above it.

    Each has the `size` of its journal at the time, and whether `on_change="new"` `inherited` it.
    """


class SearchEnded(Event, frozen=True, tag="search_ended"):
    """This run will create no more trials for the search. A resumed one may."""


class RunEnded(Event, frozen=True, tag="run_ended"):
    """The driver stopped in order. After a crash there is none of these."""

    reason: RunEndReason


class Notice(Event, frozen=True, tag="notice"):
    """The run warned its user."""

    text: str


class Commanded(Event, frozen=True, tag="command"):
    """A command came from outside. This is also its answer."""

    key: str
    """Chosen by the sender. A command that comes again with this key is not carried out again."""
    command: Command | None
    """None if it could not be read."""
    refusal: str | None = None
    """Why it was not accepted."""


class VersionChanged(Event, frozen=True, tag="version"):
    """The trainable has another version from now on, within the same run. The fields are `RunStarted`'s."""

    fingerprint: dict[str, str]
    kept_changes: list[str] = msgspec.field(default_factory=list)


class JobChanged(Event, frozen=True, tag="job"):
    """A batch job that runs workers is about to be submitted, has its id, or is gone."""

    tag: str
    """Chosen before it is submitted, so that a job whose id never came back can be found."""
    state: Literal["wanted", "submitted", "gone"]
    job_id: str | None = None


class Lease(msgspec.Struct, frozen=True, omit_defaults=True):
    """Who holds an attempt that runs outside the driver's executor."""

    holder: str
    key: str
    """That of the request which got it, so that a repeat gets the same trial."""
    term_s: float | None = None
    """How long it lasts without being renewed. None for a trial that was asked for by hand."""
    job_tag: str | None = None


class TrialEvent(Event, frozen=True):
    """The base of the events that belong to one trial."""

    trial_id: str


class TrialCreated(TrialEvent, frozen=True, tag="created"):
    """A new trial is pending."""

    config: dict[str, Any]
    seed: int
    config_id: int
    resources: dict[str, float]
    replicate: int = 0
    role: Role = "search"
    name: str | None = None
    folder: str | None = None
    search_note: dict[str, Any] = msgspec.field(default_factory=dict)
    """What the searcher wants to be told about this trial again on resume."""
    schedule_note: dict[str, Any] = msgspec.field(default_factory=dict)
    """The same for the scheduler."""
    is_baseline: bool = False
    """Whether its config is the run's `baseline`. No searcher suggested it, so it has no `search_note`."""


class TrialStarted(TrialEvent, frozen=True, tag="started"):
    """An attempt began. They are numbered from 1."""

    attempt: int
    config: dict[str, Any] | None = None
    """Its config from now on, if a resume added a parameter or edited a constant."""
    resources: dict[str, float] | None = None
    """Its needs from now on, if they have changed."""
    lease: Lease | None = None


class Reported(TrialEvent, frozen=True, tag="result"):
    """A result, and the decision taken on it."""

    attempt: int
    index: int
    """The result's place in the trial's history, from 0."""
    metrics: dict[str, Any]
    seconds: float
    """How long this step took."""
    decision: Decision = Decision.CONTINUE
    stop_reason: StopReason | None = None
    checkpoint: str | None = None
    worker: tuple[str, int] | None = None
    """Host name and process id, with an attempt's first result."""
    skipped: int = 0
    """Steps just before this one whose records a repair could not save."""
    explanation: str | None = None
    """Why the scheduler stops the trial here."""


class CheckpointSaved(TrialEvent, frozen=True, tag="saved"):
    """A class trainable saved the state of its latest result."""

    checkpoint: str


class CheckpointDeleted(TrialEvent, frozen=True, tag="deleted"):
    """A checkpoint is no longer kept."""

    checkpoint: str


class TrialPaused(TrialEvent, frozen=True, tag="paused"):
    """A trial has given its worker back, and waits for the scheduler."""


class TrialCloned(TrialEvent, frozen=True, tag="cloned"):
    """A paused trial took over a donor's checkpoint, with a new config. It is still paused."""

    donor_id: str
    donor_checkpoint: str
    donor_results: int
    """How many of the donor's results came before that checkpoint."""
    checkpoint: str
    """This trial's own copy."""
    iteration: int
    seconds: float
    metrics: dict[str, Any]
    config: dict[str, Any]


class TrialInterrupted(TrialEvent, frozen=True, tag="interrupted"):
    """A running trial lost its worker. It is pending, and the runner will start it again."""

    cause: Cause
    error: str | None = None


class TrialRewound(TrialEvent, frozen=True, tag="rewound"):
    """A trial went back to its latest checkpoint or its start. Results from `kept` on are superseded."""

    kept: int


class TrialEnded(TrialEvent, frozen=True, tag="ended"):
    """A trial has finished or failed."""

    reason: StopReason
    error: str | None = None
    results: int | None = None
    """How many it has, by which a repair knows whether the last is lost."""
    lacks_metric: bool = False
    """Whether the error is that it came to its end without the metric."""
    explanation: str | None = None
    """Why the scheduler trains it no further, unless its last result says so."""


class TrialReopened(TrialEvent, frozen=True, tag="reopened"):
    """A resume took up an ended trial: to retry it, or because its limit was raised."""

    status: Status


EVENT_TYPES: tuple[type[Event], ...] = (
    RunStarted,
    SearchEnded,
    RunEnded,
    Notice,
    Commanded,
    VersionChanged,
    JobChanged,
    TrialCreated,
    TrialStarted,
    Reported,
    CheckpointSaved,
    CheckpointDeleted,
    TrialPaused,
    TrialCloned,
    TrialInterrupted,
    TrialRewound,
    TrialEnded,
    TrialReopened,
)
