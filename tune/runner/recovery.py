"""Takes up an experiment where its journal ends. For a new one, that is nothing."""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass, field

from tune.core import events as ev
from tune.core.policy import settings_of
from tune.core.scheduler import TrialScheduler
from tune.core.stopper import reaches
from tune.core.trial import CUT_SHORT, Status, StopReason, Trial
from tune.runner.endings import Endings
from tune.runner.growth import describe_changes, limits_differ
from tune.runner.ledger import Audience, Ledger
from tune.runner.plan import Plan
from tune.runner.referee import NO_METRIC, stopper_ends
from tune.storage.reader import JournalReader

_MOST_LISTED = 10
_REOPENED = CUT_SHORT - {StopReason.NOT_PROMOTED}
"""A trial that was not promoted stays ended until the scheduler asks for it."""


@dataclass
class Past:
    runs: list[ev.RunStarted] = field(default_factory=list)
    outcome: ev.Outcome | None = None
    """Why the latest run ended. None if it crashed."""
    stopper_would_end: set[str] = field(default_factory=set)
    """The trials that today's stopper ends at their latest result."""
    was_paused: set[str] = field(default_factory=set)
    """The trials that were paused, not running, when they last did anything."""
    deleted: list[str] = field(default_factory=list)
    """Checkpoints whose deletion was recorded, but may not have happened."""


def replay(reader: JournalReader, plan: Plan, audience: Audience) -> Past:
    """Shows the journal to the scheduler, searcher and stopper. Nothing is decided again, or written."""
    past = Past()
    for event, trial in reader.read():
        if isinstance(event, ev.RunStarted):
            past.runs += [] if event.only_confirms else [event]
            past.outcome = None
        elif isinstance(event, ev.RunEnded):
            past.outcome = event.reason
        elif isinstance(event, ev.TrialPaused):
            past.was_paused.add(event.trial_id)
        elif isinstance(event, ev.TrialStarted):
            past.was_paused.discard(event.trial_id)
        elif plan.stopper is not None and trial is not None and isinstance(event, ev.Reported):
            ends = stopper_ends(plan, trial.trial_id, trial.last_result)
            (past.stopper_would_end.add if ends else past.stopper_would_end.discard)(trial.trial_id)
        # A run records its deletions just before it makes them, so only the very last can be undone.
        if isinstance(event, ev.CheckpointDeleted):
            past.deleted.append(event.checkpoint)
        elif past.deleted and not isinstance(event, ev.RunStarted):
            past.deleted.clear()
        audience.tell(event, trial, is_past=True)
    return past


def recover(ledger: Ledger, endings: Endings, pending: deque[str], past: Past) -> None:
    plan, state = ledger.plan, ledger.state
    if past.runs and plan.searches and (changes := describe_changes(past.runs[-1], plan)):
        ledger.notify("Changed since the last run:\n" + "\n".join(f"  {change}" for change in changes))
    if state.trials and _may_learn_in_decide(plan.scheduler):
        ledger.notify(
            f"{type(plan.scheduler).__name__} has no observe(), so whatever "
            "it noted in decide() cannot be restored. "
            "Keep a scheduler's state in observe(), which a resume replays."
        )
    for path in [*ledger.files.unrecorded(state), *past.deleted]:
        ledger.files.delete(path)
    for trial in list(state.trials):
        if trial.status is Status.PENDING:
            pending.append(trial.trial_id)
        elif trial.status is Status.RUNNING:
            endings.settle_orphan(trial)
    if plan.searches:
        _reopen(ledger, pending, past)


def _reopen(ledger: Ledger, pending: deque[str], past: Past) -> None:
    plan, state = ledger.plan, ledger.state
    at_old_limit = [trial for trial in _below_todays_limits(ledger, past) if _is_wanted(trial, ledger)]
    continued = {trial.trial_id for trial in at_old_limit if trial.saved is not None}
    if (is_mended := _may_be_mended(ledger, past)) and state.counts[Status.ERROR]:
        ledger.notify("The trials that failed are run again.")
    for trial in [trial for trial in state.trials if _is_wanted(trial, ledger)]:
        if trial.stop_reason in _REOPENED and trial.trial_id in past.was_paused:
            ledger.record(ev.TrialReopened(ledger.now(), trial.trial_id, Status.PAUSED))
        elif trial.trial_id in continued or _should_run_again(trial, plan, past, is_mended=is_mended):
            ledger.record(ev.TrialReopened(ledger.now(), trial.trial_id, Status.PENDING))
            # From its end it could never report that.
            if (trial.error or "").startswith(NO_METRIC) and trial.progress.results:
                ledger.record(ev.TrialRewound(ledger.now(), trial.trial_id, 0))
            pending.append(trial.trial_id)
    if continued:
        ledger.notify(
            "Trials that had reached the old limit continue from their checkpoints: "
            f"{_listed(sorted(continued))}."
        )
    stuck = [trial.trial_id for trial in at_old_limit if trial.saved is None]
    if stuck and (plan.stopper is not None or limits_differ(past.runs[-1], plan)):
        ledger.notify(
            "Trials that had reached the old limit but have no checkpoint stay as they are: "
            f"{_listed(stuck)}."
        )


def _may_learn_in_decide(scheduler: TrialScheduler) -> bool:
    kind = type(scheduler)
    has_state = vars(scheduler).keys() - {"metric", "mode", "context", *settings_of(scheduler)}
    return (
        bool(has_state)
        and kind.observe is TrialScheduler.observe
        and kind.decide is not TrialScheduler.decide
    )


def _may_be_mended(ledger: Ledger, past: Past) -> bool:
    """Whether trials failed for a mistake in the set-up, which the user has had the chance to put right."""
    if not past.runs:
        return False
    last, plan = past.runs[-1], ledger.plan
    if past.outcome == "fail_fast" and not last.settings.get("fail_fast"):
        return True
    was_edited = (last.fingerprint, last.objectives) != (plan.fingerprint, list(plan.context.objectives))
    return was_edited and not any(trial.is_trained_in_full for trial in ledger.state.trials)


def _is_wanted(trial: Trial, ledger: Ledger) -> bool:
    """A fresh run under other conditions is of use only if all the others are made again too."""
    is_alike = trial.conditions == ledger.state.conditions
    return trial.role == "search" or is_alike or ledger.plan.confirmation is not None


def _should_run_again(trial: Trial, plan: Plan, past: Past, *, is_mended: bool) -> bool:
    if trial.stop_reason is StopReason.TIMEOUT and trial.role == "confirmation":
        # It counts against its finalist, which a longer timeout may clear.
        return (plan.trial_timeout_s or math.inf) > (
            past.runs[-1].settings.get("trial_timeout_s") or math.inf
        )
    if trial.status is Status.ERROR:
        return plan.retry_errored or is_mended
    return trial.stop_reason in _REOPENED


def _below_todays_limits(ledger: Ledger, past: Past) -> list[Trial]:
    plan = ledger.plan
    # An edit to a function or a stopper may not show, but its answers to the old results do.
    if plan.stopper is None and not any(limits_differ(run, plan) for run in past.runs):
        return []
    return [
        trial
        for trial in ledger.state.trials
        if trial.stop_reason in (StopReason.MAX_T, StopReason.STOP)
        and not reaches(trial.last_result, plan.stop)
        and not reaches(trial.last_result, plan.scheduler.limits())
        and trial.trial_id not in past.stopper_would_end
    ]


def _listed(trial_ids: list[str]) -> str:
    more = len(trial_ids) - _MOST_LISTED
    return ", ".join(trial_ids[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
