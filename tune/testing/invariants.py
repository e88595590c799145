"""What must hold in every experiment's journal, whatever the scheduler and whatever went wrong."""

from __future__ import annotations

import os

from tune.core import events as ev
from tune.core.trial import Decision, Status, StopReason, Trial
from tune.storage.folder import existing_folder
from tune.storage.reader import JournalReader

_LIVE = {Status.PENDING, Status.RUNNING, Status.PAUSED}
_ALLOWED_IN: dict[type[ev.Event], set[Status]] = {
    ev.TrialStarted: {Status.PENDING, Status.PAUSED},
    ev.Reported: {Status.RUNNING},
    ev.CheckpointSaved: {Status.RUNNING},
    ev.TrialPaused: {Status.RUNNING},
    ev.TrialCloned: {Status.PAUSED},
    ev.TrialInterrupted: {Status.RUNNING},
    ev.TrialRewound: {Status.PENDING},
    ev.TrialEnded: _LIVE,
    ev.TrialReopened: {Status.TERMINATED, Status.ERROR},
}


def read_events(experiment_path: str | os.PathLike[str]) -> list[tuple[ev.Event, Trial | None]]:
    """An experiment's events in order, each with its trial as the event left it."""
    return list(JournalReader(existing_folder(experiment_path)).read())


def check_invariants(experiment_path: str | os.PathLike[str], *, has_files: bool = True) -> None:
    """Raises AssertionError, naming the record, unless the experiment ran to a sound end.

    Trials change status only in the ways allowed, and none is left unfinished. No more run at once than
    fit. No result is lost, doubled, or taken after an order to stop. A pause loses no work. No checkpoint
    is deleted while it is needed. Pass `has_files=False` for a simulation.
    """
    audit = Audit()
    for line, (event, trial) in enumerate(read_events(experiment_path), start=2):
        if problem := audit.problem_with(event, trial):
            raise AssertionError(f"Line {line} of the journal in {experiment_path}: {problem}: {event!r}")
    if problem := audit.problem_at_end(has_files):
        raise AssertionError(f"The experiment in {experiment_path} ended badly: {problem}.")


def _runs_here(trial: Trial) -> bool:
    return trial.status is Status.RUNNING and trial.lease is None


class Audit:
    """Checks a journal's events one by one."""

    def __init__(self) -> None:
        self._trials: dict[str, Trial] = {}
        self._running = 0
        self._checkpoints: set[str] = set()
        self._parallelism = 0
        self._can_grow = False
        self._planned: int | None = None
        self._searched = 0
        self._search_ended = False
        self._last: ev.Event | None = None

    def problem_with(self, event: ev.Event, trial: Trial | None) -> str | None:
        """Why the event should not have come next."""
        if isinstance(event, ev.RunStarted | ev.RunEnded):
            self._last = event
        if isinstance(event, ev.Replanned):
            self._parallelism = event.parallelism
            self._planned = event.planned
            self._search_ended &= not event.reopens_search
        if isinstance(event, ev.RunStarted):
            self._parallelism = event.parallelism
            self._planned = event.planned
            self._search_ended = False
            # Nodes may join, and a job may get more than it has asked for.
            self._can_grow = not event.is_on_this_machine
        self._search_ended |= isinstance(event, ev.SearchEnded)
        if trial is None:
            return None
        before = self._trials.get(trial.trial_id)
        self._trials[trial.trial_id] = trial
        self._running += _runs_here(trial) - (before is not None and _runs_here(before))
        if before is None:
            return self._problem_with_creation(trial)
        if before.status not in _ALLOWED_IN.get(type(event), set(Status)):
            return f"this cannot happen to a trial that is {before.status}"
        return self._problem_with_training(event, before) or self._problem_with_checkpoints(event, before)

    def _problem_with_creation(self, trial: Trial) -> str | None:
        if trial.role != "search" or trial.origin != "searched":
            return None
        if self._search_ended:
            return "a trial was created after the search had ended"
        self._searched += 1
        if self._planned is not None and self._searched > self._planned and not trial.replicate:
            return f"more trials were created than the {self._planned} planned"
        return None

    def _problem_with_training(self, event: ev.Event, before: Trial) -> str | None:
        if isinstance(event, ev.TrialStarted):
            if event.lease is None and self._running > self._parallelism and not self._can_grow:
                return f"more trials run at once than the {self._parallelism} that fit"
            if before.progress.results and not before.is_saved and event.attempt > before.attempt:
                return "a trial started with results that its checkpoint lacks, so they will count twice"
        if isinstance(event, ev.Reported):
            if event.attempt != before.attempt:
                return "a result came from an attempt that was over"
            if before.decision is Decision.STOP:
                return "a result came after the order to stop"
        if isinstance(event, ev.TrialPaused) and not before.is_saved:
            return "a trial paused with work that no checkpoint holds"
        return None

    def _problem_with_checkpoints(self, event: ev.Event, before: Trial) -> str | None:
        if isinstance(event, ev.TrialCloned) and event.donor_checkpoint not in self._checkpoints:
            return "the donor's checkpoint does not exist"
        if isinstance(event, ev.CheckpointDeleted):
            self._checkpoints.discard(event.checkpoint)
            may_go_on = before.status in _LIVE or before.stop_reason in (StopReason.MAX_T, StopReason.STOP)
            if may_go_on and before.saved is not None and before.saved.path == event.checkpoint:
                return "the checkpoint that a trial would go on from was deleted"
        elif isinstance(event, ev.Reported | ev.CheckpointSaved | ev.TrialCloned) and event.checkpoint:
            if event.checkpoint in self._checkpoints:
                return "a checkpoint was overwritten"
            self._checkpoints.add(event.checkpoint)
        return None

    def problem_at_end(self, has_files: bool) -> str | None:
        """What is wrong if the journal ends here."""
        if not isinstance(self._last, ev.RunEnded):
            return "its last run never ended"
        for trial in self._trials.values():
            if not trial.is_finished:
                return f"{trial.trial_id} is still {trial.status}"
        root = next((trial.experiment_path for trial in self._trials.values()), "")
        for path in self._checkpoints if has_files else ():
            if not os.path.isdir(os.path.join(root, path)):
                return f"the checkpoint {path} is in the journal, but not on the disk"
        return None
