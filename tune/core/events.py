"""What can happen in an experiment. Each event is one journal record: these fields are the stored format."""

from __future__ import annotations

from typing import Any, Literal

import msgspec

from tune.core.commands import Command
from tune.core.ranking import Constraint, Objective
from tune.core.trial import Decision, Lease, Origin, Role, Status, StopReason

RunEndReason = Literal["finished", "time_budget", "stop_all", "fail_fast", "interrupted", "user"]
"""Why a run ended."""

RESUMABLE: tuple[RunEndReason, ...] = ("interrupted", "user")
"""After these, unfinished trials are left as they are."""

Cause = Literal["failure", "lost_node", "evicted", "lost_lease", "released", "ignored_checkpoint", "driver"]
"""Why an attempt was interrupted. Only a failure counts towards `max_failures`."""

FURTHER_RANGES = "further_ranges"
"""In a `search_note`: by name, the domains of parameters that the space lacks, as they become known."""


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
    is_open: bool = False
    """Whether it has no trainable: its trials are asked for. It then lasts, whoever holds the lock."""
    options: dict[str, Any] | None = None
    """Those of the search as they were given, less the config. An `Opaque` stands for one that is code."""
    source: dict[str, str] = msgspec.field(default_factory=dict)
    """A digest of each part of the trainable's source, which a worker's must equal. Empty if unknown."""
    stores_trainable: bool = True
    """Whether `tune resume` and `tune confirm` can run its trials without its script."""
    can_confirm: bool = True
    """False if its trials ignore their seeds by design, as the folds of `TuneSearchCV` do."""
    has_files: bool = True
    """False for a simulation, whose checkpoints are mere names."""
    is_on_this_machine: bool = True
    """False on a cluster, where more trials may come to fit than `parallelism` says."""


class Replanned(Event, frozen=True, tag="replanned"):
    """The run has other limits from now on."""

    options: dict[str, Any]
    planned: int | None
    parallelism: int

    @property
    def reopens_search(self) -> bool:
        """Whether a search that had ended may have more trials, until it is ended again."""
        return "num_samples" in self.options or "time_budget_s" in self.options


class SearchEnded(Event, frozen=True, tag="search_ended"):
    """This run will create no more trials for the search. A resumed one may."""


class RunEnded(Event, frozen=True, tag="run_ended"):
    """The run ended in an orderly way. A run that crashes has no such event."""

    reason: RunEndReason


class Notice(Event, frozen=True, tag="notice"):
    """The run warned its user."""

    text: str


class Commanded(Event, frozen=True, tag="command"):
    """An order from outside was accepted."""

    key: str
    """Chosen by the sender. A command that comes again with this key is not carried out again."""
    command: Command
    trial_ids: list[str] = msgspec.field(default_factory=list)
    """The trials that it has created or changed."""
    follows: int = 0
    """How many of the next records carry it out. Neither it nor they count until all are there."""


class VersionChanged(Event, frozen=True, tag="version"):
    """The workers of an open experiment have this source from now on."""

    fingerprint: dict[str, str]
    """As `RunStarted.source`."""
    kept_changes: list[str] = msgspec.field(default_factory=list)
    """The parts that differ from the version before."""


class JobChanged(Event, frozen=True, tag="job"):
    """How a batch job that runs trials stands now."""

    tag: str
    """Tells it from the run's other jobs, also before it has an id."""
    state: Literal["wanted", "submitted", "running", "gone"]
    job_id: str | None = None
    reason: str | None = None
    """Why it waits, in the words of the cluster's scheduler."""
    node: str | None = None
    trial_id: str | None = None
    """A trial that has been started, and waits for this job."""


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
    origin: Origin = "searched"

    @property
    def folder_name(self) -> str:
        """That of the trial's folder, within the experiment's."""
        return self.folder or self.trial_id

    @property
    def is_suggested(self) -> bool:
        """Whether its config came from the searcher."""
        return self.origin == "searched" and not self.is_baseline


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
    key: str | None = None
    """That of the command which brought it, if nothing else would tell a repeat."""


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
    """A trial went back to its latest checkpoint or its start. Results from `kept` on are superseded.

    One that is told by hand may instead go back by one result, to have that corrected.
    """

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
    """An ended trial was taken up: to retry it, to correct it, or because its limit was raised."""

    status: Status
    is_correction: bool = False
    """Whether its ending was wrong, and so does not stand until it is replaced."""


STEP_TYPES: frozenset[type[Event]] = frozenset({Reported, CheckpointSaved, CheckpointDeleted})
"""These can come at every step of a trial. All other events make up the experiment's *outline*."""

EVENT_TYPES: tuple[type[Event], ...] = (
    RunStarted,
    Replanned,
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
