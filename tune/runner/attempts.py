"""The running attempts: starts them, answers their messages, and ends them from outside."""

from __future__ import annotations

import errno
import math
import os
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from tune.core import events as ev
from tune.core.messages import Exited, Message, Reply, Report, Saved
from tune.core.result import RETURNED_NUMBER
from tune.core.snapshots import full_result
from tune.core.state import ExperimentState
from tune.core.trial import Decision, Lease, StopReason, Trial
from tune.runner import advice
from tune.runner.endings import Endings
from tune.runner.instructions import KillAttempt, SendReply, StartAttempt, StoreCheckpoint
from tune.runner.leases import Leases
from tune.runner.ledger import Ledger
from tune.runner.phases import Exit, Phase, Trigger, ending_of, exit_of, next_phase
from tune.runner.plan import Plan
from tune.runner.referee import Referee
from tune.runner.tasks import task_for
from tune.space.values import flatten
from tune.storage.checkpoints import new_checkpoint_path

UNWIND_S = 3.0
"""How long a trial that is ended from outside has for `finally` blocks, or to finish its step and save."""

_REPORTS_BEFORE_PAUSE_WARNING = 25
_GO_ON = Reply()
_STOP = Reply(stop=True)


class _Attempt(msgspec.Struct):
    """What the runner knows of a running attempt beyond the journal."""

    had_own_checkpoint: bool
    phase: Phase = Phase.RUNNING
    is_interrupted: bool = False
    """Whether it is being ended from outside."""
    is_adopted: bool = False
    """Whether it began under an earlier driver, which may have told it to stop."""
    cancelled_for: StopReason = StopReason.USER
    fault: str | None = None
    deadline: float | None = None
    last_report: Report = msgspec.field(default_factory=lambda: Report({}, 0.0))
    owes_checkpoint: bool = False
    reports_awaiting_pause: int = 0
    reported_keys: dict[str, None] = msgspec.field(default_factory=dict)
    """What it has reported, for as long as that lacks the metric."""

    def advance(self, trigger: Trigger) -> None:
        self.phase = next_phase(self.phase, trigger)


class _Storing(msgspec.Struct):
    """A message that waits until its checkpoint is stored."""

    message: Report | Saved
    path: str
    exited: Exited | None = None
    """The attempt's end, if that has come meanwhile."""


class Attempts:
    """Moves each attempt through the table of phases. `is_stored` tells whether a checkpoint still exists."""

    def __init__(
        self,
        plan: Plan,
        state: ExperimentState,
        ledger: Ledger,
        referee: Referee,
        endings: Endings,
        leases: Leases,
        is_stored: Callable[[str], bool],
    ) -> None:
        self._plan = plan
        self._state = state
        self._ledger = ledger
        self._referee = referee
        self._endings = endings
        self._leases = leases
        self._is_stored = is_stored
        self._has_seen_checkpoint = False
        self._storing: dict[str, _Storing] = {}
        self.running: dict[str, _Attempt] = {}
        self.next_deadline = math.inf
        """No attempt's deadline is earlier."""

    @property
    def holds_an_exit(self) -> bool:
        """Whether a worker is free whose trial still runs, as far as the journal knows."""
        return bool(self._storing) and any(storing.exited for storing in self._storing.values())

    def is_storing(self, trial_id: str) -> bool:
        """Whether a message of the trial's waits for its checkpoint."""
        return trial_id in self._storing

    def start(
        self, trial: Trial, config: dict[str, Any] | None, resources: dict[str, float], lease: Lease | None
    ) -> None:
        """Starts an attempt from the trial's latest checkpoint. Results after that are superseded."""
        ledger = self._ledger
        if trial.decision is Decision.STOP and trial.is_saved and trial.saved and trial.saved.stop_reason:
            # It failed while it was ending, with nothing left to train.
            self._endings.finish(trial, trial.saved.stop_reason, explanation=trial.saved.stop_explanation)
            return
        while trial.saved is not None and not self._is_stored(trial.saved.path):
            ledger.notify(f"{trial.saved.path} is gone from the disk, so its trial goes further back.")
            trial = ledger.record(ev.CheckpointDeleted(ledger.now, trial.trial_id, trial.saved.path))
        kept = trial.saved.progress.results if trial.saved and self._may_continue(trial) else 0
        if kept != trial.progress.results:
            ledger.record(ev.TrialRewound(ledger.now, trial.trial_id, kept))
        new_needs = None if resources == trial.resources else resources
        trial = ledger.record(
            ev.TrialStarted(ledger.now, trial.trial_id, trial.attempt + 1, config, new_needs, lease)
        )
        self._follow(trial, _Attempt(had_own_checkpoint=trial.saved is not None))
        if lease is None:
            ledger.instructions.append(StartAttempt(task_for(trial, self._plan)))

    def _follow(self, trial: Trial, attempt: _Attempt) -> None:
        self.running[trial.trial_id] = attempt
        if trial.lease is not None:
            self._leases.grant(trial.trial_id, trial.lease)
        if trial.is_by_hand:  # It sends no word that it has begun.
            used_s = trial.progress.seconds + self._ledger.now - trial.active_at
            self._set_deadline(attempt, (self._plan.trial_timeout_s or math.inf) - used_s)

    def adopt(self, trial: Trial) -> None:
        """For a trial that was leased before this driver. What was decided on its last result stands."""
        attempt = _Attempt(had_own_checkpoint=trial.started_from.results > 0, is_adopted=True)
        attempt.advance(self._trigger_for(trial, is_saving=False))
        self._follow(trial, attempt)
        if attempt.deadline is None:  # One that hangs sends no further message.
            self._set_deadline(attempt, (self._plan.trial_timeout_s or math.inf) - trial.progress.seconds)
        if trial.is_by_hand and trial.decision is Decision.STOP:
            self._take_exit(trial, attempt, Exited())
        elif trial.trial_id in self._state.to_end:
            self.cancel(trial.trial_id, StopReason.USER)

    def take_up(self, trial: Trial) -> Trial:
        """Goes on with the attempt of a trial that was taken back, since its result has come after all."""
        trial = self._ledger.record(
            ev.TrialStarted(self._ledger.now, trial.trial_id, trial.attempt, lease=trial.lease)
        )
        self._follow(trial, _Attempt(had_own_checkpoint=False))
        return trial

    def take_by_hand(
        self, trial: Trial, metrics: dict[str, Any], *, is_last: bool = False, key: str | None = None
    ) -> None:
        """Judges a result that was told. A decision to stop ends the trial at once."""
        assert trial.lease is not None
        attempt = self.running[trial.trial_id]
        worker = None if trial.hostname == trial.lease.holder else (trial.lease.holder, 0)
        report = Report(metrics, max(self._ledger.now - trial.active_at, 0.0), is_last=is_last, worker=worker)
        self._judge(trial, attempt, report, None, key)
        if (trial := self._state[trial.trial_id]).decision is Decision.STOP:
            self._take_exit(trial, attempt, Exited())

    def reply_again(self, trial: Trial, *, can_save: bool) -> None:
        """For a message that has come twice."""
        self._reply(trial, self.running[trial.trial_id], can_save=can_save and not trial.is_saved)

    def _may_continue(self, trial: Trial) -> bool:
        """A fresh run that is continued on other code would be like no other."""
        then = trial.conditions
        now = self._state.conditions
        if trial.role == "confirmation" and then and now and then.fingerprint != now.fingerprint:
            return False
        return trial.trial_id not in self._state.ignoring_checkpoints

    def take(self, trial_id: str, attempt_number: int, message: Message) -> None:
        """Acts on a worker's message. One that brings a checkpoint waits for `take_stored`."""
        trial = self._state[trial_id]
        attempt = self.running.get(trial_id)
        if attempt is None or attempt_number != trial.attempt:  # A late word from one that was given up.
            self._ledger.instructions.append(SendReply(trial_id, attempt_number, _STOP))
            return
        if attempt.deadline is None:
            self._set_deadline(attempt, (self._plan.trial_timeout_s or math.inf) - trial.progress.seconds)
        match message:
            case Report():
                self._take_report(trial, attempt, self._named(trial, message))
            case Saved():
                self._store(trial, message, message.staged, trial.progress.results - 1)
            case Exited() if trial_id in self._storing:
                self._storing[trial_id].exited = message
            case Exited():
                self._take_exit(trial, attempt, message)

    def take_stored(self, trial_id: str) -> None:
        """Records the message that waited for its checkpoint, and then the attempt's end if that has come."""
        storing = self._storing.pop(trial_id)
        attempt = self.running[trial_id]
        if isinstance(storing.message, Report):
            self._judge(self._state[trial_id], attempt, storing.message, storing.path)
        else:
            trial = self._ledger.record(ev.CheckpointSaved(self._ledger.now, trial_id, storing.path))
            self._ledger.trim_checkpoints(trial)
            self._reply(trial, attempt, can_save=False)
        if storing.exited:
            self._take_exit(self._state[trial_id], attempt, storing.exited)

    def _take_report(self, trial: Trial, attempt: _Attempt, report: Report) -> None:
        attempt.last_report = report
        if report.ignored_checkpoint and self._restarts(attempt):
            self._send(trial, _STOP)
        elif fault := self._referee.fault_in(report.metrics):
            attempt.fault = fault
            attempt.advance(Trigger.REJECT)
            self._send(trial, _STOP)
        elif report.staged:
            self._store(trial, report, report.staged, trial.progress.results)
        else:
            self._judge(trial, attempt, report, None)

    def _store(self, trial: Trial, message: Report | Saved, staged: str, index: int) -> None:
        self._has_seen_checkpoint = True
        path = new_checkpoint_path(self._state, trial, index)
        self._storing[trial.trial_id] = _Storing(message, path)
        self._ledger.instructions.append(StoreCheckpoint(trial.trial_id, staged, path))

    def _judge(
        self, trial: Trial, attempt: _Attempt, report: Report, checkpoint: str | None, key: str | None = None
    ) -> None:
        ledger = self._ledger
        event = ev.Reported(
            ledger.now,
            trial.trial_id,
            trial.attempt,
            trial.progress.results,
            report.metrics,
            report.seconds,
            checkpoint=checkpoint,
            worker=report.worker,
            key=key,
        )
        if self._referee.must_judge(report) or trial.decision is Decision.PAUSE:
            result = full_result(trial, event)
            decision, reason = self._referee.judge(trial, result, report)
            if decision is Decision.STOP and report.has_unread_checkpoint and self._restarts(attempt):
                self._send(trial, _STOP)
                return
            why = self._referee.explanation(trial, result) if reason is StopReason.SCHEDULER else None
            event = replace(event, decision=decision, stop_reason=reason, explanation=why)
        trial = ledger.record(event)
        if checkpoint:
            ledger.trim_checkpoints(trial)
        if not trial.progress.scored:
            attempt.reported_keys.update(dict.fromkeys(flatten(report.metrics)))
        if event.decision is Decision.CONTINUE and not (report.can_save or attempt.is_interrupted):
            self._send(trial, _GO_ON)  # The usual case, quickly. It stays in its phase.
        else:
            self._reply(trial, attempt, can_save=report.can_save)

    def _restarts(self, attempt: _Attempt) -> bool:
        """For an attempt that has ignored its checkpoint. One from `restore` is only warned of."""
        self._ledger.notify(advice.ignored_checkpoint(self._plan))
        if attempt.had_own_checkpoint:
            attempt.advance(Trigger.RESTART)
        return attempt.had_own_checkpoint

    def _reply(self, trial: Trial, attempt: _Attempt, *, can_save: bool) -> None:
        stops = attempt.is_interrupted or trial.decision is Decision.STOP
        if self._is_to_pause(trial):
            if can_save or trial.is_saved:
                stops = True
            else:
                attempt.reports_awaiting_pause += 1
                if attempt.reports_awaiting_pause == _REPORTS_BEFORE_PAUSE_WARNING:
                    self._warn_if_unpausable()
        attempt.owes_checkpoint = can_save and (attempt.is_interrupted or self._referee.wants_save(trial))
        attempt.advance(self._trigger_for(trial, is_saving=attempt.owes_checkpoint))
        self._send(trial, Reply(stops, attempt.owes_checkpoint))

    def _is_to_pause(self, trial: Trial) -> bool:
        """Pausing a trial that ignores its checkpoints would lose its work."""
        return trial.decision is Decision.PAUSE and trial.trial_id not in self._state.ignoring_checkpoints

    def _trigger_for(self, trial: Trial, *, is_saving: bool) -> Trigger:
        """A decision to stop or to pause takes effect once the checkpoint that it needs is there."""
        can_save = self._plan.can_save if trial.lease is None else trial.lease.can_save
        if trial.decision is Decision.STOP and not self._referee.lacks_final_save(trial, can_save=can_save):
            return Trigger.STOP
        if self._is_to_pause(trial) and trial.is_saved:
            return Trigger.PAUSE
        return Trigger.SAVE if is_saving else Trigger.CONTINUE

    def _send(self, trial: Trial, reply: Reply) -> None:
        if trial.lease is None:
            self._ledger.instructions.append(SendReply(trial.trial_id, trial.attempt, reply))
        else:
            self._leases.reply(trial.trial_id, reply)

    def _named(self, trial: Trial, report: Report) -> Report:
        """A bare number is the metric, unless the trial has been reporting that by name."""
        objectives = self._state.objectives
        scored = trial.progress.scored
        is_bare = RETURNED_NUMBER in report.metrics and len(report.metrics) == len(objectives) == 1
        if is_bare and (not scored or RETURNED_NUMBER in scored):
            return replace(
                report, metrics={objectives[0].metric: report.metrics[RETURNED_NUMBER], **report.metrics}
            )
        return report

    def _take_exit(self, trial: Trial, attempt: _Attempt, exited: Exited) -> None:
        del self.running[trial.trial_id]
        if trial.lease is not None:
            self._leases.end(trial.trial_id)
        if exited.disk_full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if exited.returned and attempt.last_report.has_unread_checkpoint:
            self._restarts(attempt)
        if attempt.reports_awaiting_pause:
            self._warn_if_unpausable()
        self._endings.must_end_run |= exited.is_fatal
        is_interrupted = attempt.is_interrupted or (attempt.is_adopted and not exited.error)
        self._endings.settle(
            trial,
            ending_of(attempt.phase, exit_of(exited, is_interrupted=is_interrupted)),
            error=attempt.fault or exited.error or "",
            cancelled_for=attempt.cancelled_for,
            reported_keys=attempt.reported_keys,
        )

    def settle_orphan(self, trial: Trial) -> None:
        """For a trial that was running when its driver died. What was decided on its last result stands."""
        phase = next_phase(Phase.RUNNING, self._trigger_for(trial, is_saving=False))
        self._endings.settle(trial, ending_of(phase, Exit.KILLED))

    def _warn_if_unpausable(self) -> None:
        if not self._has_seen_checkpoint:
            self._ledger.notify(advice.cannot_pause(self._plan))

    def cancel(self, trial_id: str, reason: StopReason) -> None:
        """Ends an attempt from outside, and its trial with it."""
        attempt = self.running[trial_id]
        attempt.cancelled_for = reason
        attempt.advance(Trigger.CANCEL)
        if self._state[trial_id].is_by_hand:
            self.release(trial_id)
        else:
            self.interrupt(trial_id, may_save=reason is not StopReason.TIMEOUT)

    def release(self, trial_id: str) -> None:
        """Ends a leased attempt without a word from its holder, who is not blamed."""
        self.running[trial_id].is_interrupted = True
        self.take(trial_id, self._state[trial_id].attempt, Exited())

    def take_back(self, trial_id: str) -> None:
        """Ends an attempt whose lease has lapsed."""
        trial = self._state[trial_id]
        assert trial.lease is not None
        error = f"Its holder, {trial.lease.holder}, went silent."
        self.take(trial_id, trial.attempt, Exited(error, lost_node=True))

    def end_lapsed(self) -> None:
        """Ends those whose holders have nothing more to say. The others wait until somebody wants them."""
        for trial_id in self._leases.newly_lapsed():
            attempt = self.running[trial_id]
            if attempt.is_interrupted or attempt.phase not in (Phase.RUNNING, Phase.SAVING):
                self.release(trial_id)

    def interrupt(self, trial_id: str, *, may_save: bool = True) -> None:
        """Ends an attempt from outside. A class trainable first gets a moment to finish its step and save."""
        attempt = self.running[trial_id]
        if attempt.is_interrupted:
            return
        attempt.is_interrupted = True
        if may_save and attempt.last_report.can_save:
            self._set_deadline(attempt, UNWIND_S * (10 if attempt.owes_checkpoint else 1))
        else:
            self._kill(trial_id, UNWIND_S)

    def enforce_deadlines(self) -> None:
        """Ends the attempts that have run past `trial_timeout_s`, or past their moment to save."""
        for trial_id, attempt in list(self.running.items()):
            if attempt.deadline is None or self._ledger.now < attempt.deadline:
                continue
            if attempt.is_interrupted:
                self._kill(trial_id, 1.0)
            elif self._state[trial_id].decision is Decision.STOP:
                self.interrupt(trial_id)
            else:
                self._ledger.notify(
                    f"Trials that run for over {self._plan.trial_timeout_s:g} s (trial_timeout_s) "
                    "are being ended."
                )
                self.cancel(trial_id, StopReason.TIMEOUT)
        deadlines = (each.deadline for each in self.running.values() if each.deadline is not None)
        self.next_deadline = min(deadlines, default=math.inf)

    def _set_deadline(self, attempt: _Attempt, seconds: float) -> None:
        attempt.deadline = self._ledger.now + seconds
        self.next_deadline = min(self.next_deadline, attempt.deadline)

    def _kill(self, trial_id: str, grace_s: float) -> None:
        self.running[trial_id].deadline = math.inf
        if self._state[trial_id].lease is None:
            self._ledger.instructions.append(KillAttempt(trial_id, grace_s))
        else:
            self._leases.kill(trial_id, grace_s)
