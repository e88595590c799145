"""Everything that the runner needs to know, already checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from tune.core.events import RunStarted
from tune.core.policy import RunContext
from tune.core.retention import Retention
from tune.core.scheduler import TrialScheduler
from tune.core.searcher import SearchAlgorithm
from tune.core.stopper import Stopper
from tune.core.trial import Trial


@dataclass(frozen=True)
class Confirmation:
    """Train the `top` configs again, each on `repeats` fresh seeds."""

    top: int = 3
    repeats: int = 5


class Plan(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """One run's policies and limits."""

    context: RunContext
    scheduler: TrialScheduler
    searcher: SearchAlgorithm
    """Both have been set up with `context`."""
    settings: dict[str, Any]
    """For the journal, and for telling what a resume has changed."""
    environment: dict[str, str] = msgspec.field(default_factory=dict)
    fingerprint: dict[str, str] = msgspec.field(default_factory=dict)
    kept_changes: list[str] = msgspec.field(default_factory=list)
    source_digest: str | None = None
    warm_start: dict[str, Any] = msgspec.field(default_factory=dict)
    options: dict[str, Any] | None = None
    source: dict[str, str] = msgspec.field(default_factory=dict)
    is_open: bool = False
    stores_trainable: bool = True
    can_confirm: bool = True
    has_files: bool = True
    is_on_this_machine: bool = True
    """All from `environment` to here go into `RunStarted`."""
    begins_run: bool = True
    """False to take the journal's latest run as it stands."""
    runs_trials: bool = True
    """False for a stand-in, which only answers commands."""
    times_leases: bool = True
    """Whether the driver lasts, and can be reached, so that it knows when a lease lapses."""
    planned: int | None
    resources: dict[str, float] | Callable[[dict[str, Any]], dict[str, float]]
    max_concurrent: int | None = None
    stop: Mapping[str, float] = msgspec.field(default_factory=dict)
    stopper: Stopper | None = None
    time_budget_s: float | None = None
    trial_timeout_s: float | None = None
    max_failures: int = 0
    fail_fast: bool = False
    retry_errored: bool = False
    is_command: bool = False
    """Whether the trainable is another program, for which advice in Python is of no use."""
    can_save: bool = False
    """Whether the trainable saves when it is asked to."""
    checkpoint_freq: int = 0
    checkpoint_at_end: bool | None = None
    retention: Retention | None = None
    restore: str | None = None
    trial_name_creator: Callable[[Trial], str] | None = None
    trial_dirname_creator: Callable[[Trial], str] | None = None
    seeds_per_config: int = 1
    confirmation: Confirmation | None = None
    searches: bool = True
    """False to leave the search as it stands, and only confirm."""

    @cached_property
    def time_limit_s(self) -> float | None:
        """The shorter of the budget and a trial's timeout, if there is either."""
        return min(filter(None, (self.time_budget_s, self.trial_timeout_s)), default=None)

    @cached_property
    def may_end_trials(self) -> bool:
        """Whether a scheduler, a limit or a budget can end a trial before its own end."""
        decides = type(self.scheduler).decide is not TrialScheduler.decide
        return decides or bool(self.context.limits or self.time_limit_s) or self.stopper is not None

    def started(self, now: float) -> RunStarted:
        """The record with which a run of this plan begins."""
        return RunStarted(
            now,
            seed=self.context.seed,
            objectives=list(self.context.objectives),
            space=self.context.space.tree,
            settings=self.settings,
            planned=self.planned,
            parallelism=self.context.parallelism,
            mutated=list(self.scheduler.mutated_keys()),
            constraints=list(self.context.constraints),
            environment=self.environment,
            only_confirms=not self.searches,
            fingerprint=self.fingerprint,
            kept_changes=self.kept_changes,
            source_digest=self.source_digest,
            warm_start=self.warm_start,
            is_open=self.is_open,
            options=self.options,
            source=self.source,
            stores_trainable=self.stores_trainable,
            can_confirm=self.can_confirm,
            has_files=self.has_files,
            is_on_this_machine=self.is_on_this_machine,
        )
