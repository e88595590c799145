"""The running attempts: starts them, answers their messages, and ends them from outside."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from tune.core import events as ev
from tune.core.messages import Began, Exited, Message, Reply, Report, Saved, Task
from tune.core.result import RETURNED_NUMBER
from tune.core.state import full_result
from tune.core.trial import Decision, StopReason, Trial
from tune.runner.attempt_state import AttemptState
from tune.runner.endings import Endings
from tune.runner.ledger import Ledger
from tune.runner.referee import Referee
from tune.space.values import flatten
from tune.storage.checkpoints import new_checkpoint_path

UNWIND_S = 3.0
"""How long a trial that is ended from outside has for `finally` blocks, or to finish its step and save."""

_REPORTS_BEFORE_PAUSE_WARNING = 25
_GO_ON, _STOP = Reply(), Reply(stop=True)

_CANNOT_PAUSE = "The scheduler wants to pause trials, but they give no checkpoint, so they keep running."
_HOW_COMMANDS_SAVE = """\
In the program:
    at the start, load the state from $TUNE_RESTORE_DIR if that is not empty
    after each step, save it to a new folder under $TUNE_CHECKPOINT_DIR
    then print tune_checkpoint=FOLDER, before the result or at the end of its line"""
_HOW_PYTHON_SAVES = """\
In a function:
    checkpoint = tune.get_checkpoint()    # at the start
    state = checkpoint.to_dict() if checkpoint else {"step": 0}
    tune.report(metrics, checkpoint=tune.Checkpoint.from_dict(state))    # after each step
In a Trainable class, define save_checkpoint and load_checkpoint."""
_IGNORED_CHECKPOINT = """\
A trial had a checkpoint to continue from but did not ask for it, so it trains from its start again. Add:
    checkpoint = tune.get_checkpoint()    # before the first report; None for a new trial"""
_COMMAND_IGNORED_CHECKPOINT = (
    "A trial had a checkpoint to continue from, but its program did not read $TUNE_RESTORE_DIR, "
    f"so it trains from its start again. {_HOW_COMMANDS_SAVE}"
)


class Attempts:
    def __init__(
        self, ledger: Ledger, referee: Referee, endings: Endings, is_interrupted: Callable[[], bool]
    ) -> None:
        self._ledger, self._plan, self._state = ledger, ledger.plan, ledger.state
        self._referee, self._endings, self._is_interrupted = referee, endings, is_interrupted
        self._has_seen_checkpoint = False
        self._forgetful: set[str] = set()
        """The trials that have ignored a checkpoint. Pausing one would lose its work."""
        self.running: dict[str, AttemptState] = {}

    def start(self, trial: Trial, config: dict[str, Any] | None, resources: dict[str, float]) -> None:
        """From its latest checkpoint. Results after that are superseded."""
        ledger = self._ledger
        if trial.decision is Decision.STOP and trial.is_saved and trial.saved and trial.saved.stop_reason:
            # It failed while it was ending, with nothing left to train.
            self._endings.finish(trial, trial.saved.stop_reason)
            return
        while trial.saved is not None and not ledger.files.exists(trial.saved.path):
            ledger.notify(f"{trial.saved.path} is gone from the disk, so its trial goes further back.")
            trial = ledger.record(ev.CheckpointDeleted(ledger.now(), trial.trial_id, trial.saved.path))
        kept = trial.saved.progress.results if trial.saved and self._may_continue(trial) else 0
        if kept != trial.progress.results:
            ledger.record(ev.TrialRewound(ledger.now(), trial.trial_id, kept))
        new_needs = None if resources == trial.resources else resources
        trial = ledger.record(
            ev.TrialStarted(ledger.now(), trial.trial_id, trial.attempt + 1, config, new_needs)
        )
        self.running[trial.trial_id] = AttemptState(had_own_checkpoint=trial.saved is not None)
        task = Task(
            trial_id=trial.trial_id,
            attempt=trial.attempt,
            name=trial.name,
            config=trial.config,
            seed=trial.seed,
            resources=trial.resources,
            trial_dir=trial.path,
            checkpoint=os.path.join(trial.experiment_path, trial.saved.path)
            if trial.saved
            else self._plan.restore,
            checkpoint_metrics=trial.saved.own_metrics() if trial.saved else {},
            iteration=trial.progress.iteration,
            is_watched=self._plan.may_end_trials,
            time_limit_s=self._plan.time_limit_s,
        )
        self._ledger.executor.start(task)

    def _may_continue(self, trial: Trial) -> bool:
        """A fresh run that is continued on other code would be like no other."""
        then, now = trial.conditions, self._state.conditions
        if trial.role == "confirmation" and then and now and then.fingerprint != now.fingerprint:
            return False
        return trial.trial_id not in self._forgetful

    def handle(self, trial_id: str, attempt_number: int, message: Message) -> Reply:
        trial, attempt = self._state[trial_id], self.running.get(trial_id)
        if attempt is None or attempt_number != trial.attempt:
            return _STOP  # A late word from an attempt that was given up.
        if attempt.deadline is None:
            attempt.deadline = (
                self._ledger.now() + (self._plan.trial_timeout_s or math.inf) - trial.progress.seconds
            )
        match message:
            case Report():
                return self._take_result(trial, attempt, message)
            case Saved():
                return self._take_checkpoint(trial, attempt, message)
            case Exited():
                self._take_exit(trial, attempt, message)
            case Began():
                pass
        return _GO_ON

    def _take_result(self, trial: Trial, attempt: AttemptState, report: Report) -> Reply:
        ledger = self._ledger
        attempt.has_unread_checkpoint = report.has_unread_checkpoint
        if report.ignored_checkpoint and self._starts_over(trial, attempt):
            return _STOP
        index, metrics = trial.progress.results, self._named(trial, report.metrics)
        event = ev.Reported(
            ledger.now(), trial.trial_id, trial.attempt, index, metrics, report.seconds, worker=report.worker
        )
        result = full_result(trial, event)
        if fault := self._referee.fault_in(result):
            attempt.fault = fault
            return _STOP
        decision, reason = self._referee.judge(trial, result, report)
        if decision is Decision.STOP and report.has_unread_checkpoint and self._starts_over(trial, attempt):
            return _STOP
        path = self._commit(report.staged, trial, index) if report.staged else None
        trial = ledger.record(replace(event, decision=decision, stop_reason=reason, checkpoint=path))
        if path:
            ledger.trim_checkpoints(trial)
        if not trial.progress.scored:
            attempt.reported_keys.update(dict.fromkeys(flatten(metrics)))
        return self._reply(trial, attempt, report)

    def _starts_over(self, trial: Trial, attempt: AttemptState) -> bool:
        """For a trial that has ignored its checkpoint, whose steps would count twice."""
        self._ledger.notify(_COMMAND_IGNORED_CHECKPOINT if self._plan.is_command else _IGNORED_CHECKPOINT)
        if attempt.had_own_checkpoint:
            attempt.starts_over = True
            self._forgetful.add(trial.trial_id)
        return attempt.starts_over

    def _reply(self, trial: Trial, attempt: AttemptState, report: Report) -> Reply:
        attempt.can_save = report.can_save
        if trial.decision is Decision.PAUSE and trial.trial_id not in self._forgetful:
            attempt.is_pausing = report.can_save or report.staged is not None
            attempt.reports_awaiting_pause += not attempt.is_pausing
            if attempt.reports_awaiting_pause == _REPORTS_BEFORE_PAUSE_WARNING:
                self._warn_if_unpausable()
        is_recalled = self._is_recalled(attempt)
        attempt.is_saving = report.can_save and (is_recalled or self._referee.wants_save(trial))
        return Reply(trial.decision is Decision.STOP or attempt.is_pausing or is_recalled, attempt.is_saving)

    def _take_checkpoint(self, trial: Trial, attempt: AttemptState, saved: Saved) -> Reply:
        path = self._commit(saved.staged, trial, trial.progress.results - 1)
        self._ledger.trim_checkpoints(
            self._ledger.record(ev.CheckpointSaved(self._ledger.now(), trial.trial_id, path))
        )
        attempt.is_saving = False
        is_recalled = self._is_recalled(attempt)
        return Reply(stop=trial.decision is Decision.STOP or attempt.is_pausing or is_recalled)

    def _commit(self, staged: str, trial: Trial, index: int) -> str:
        self._has_seen_checkpoint = True
        self._ledger.files.commit(staged, path := new_checkpoint_path(self._state, trial, index))
        return path

    def _named(self, trial: Trial, metrics: dict[str, Any]) -> dict[str, Any]:
        """A bare number is the metric, unless the trial has been reporting that by name."""
        objectives, scored = self._state.objectives, trial.progress.scored
        if (
            len(metrics) == len(objectives) == 1
            and RETURNED_NUMBER in metrics
            and (not scored or RETURNED_NUMBER in scored)
        ):
            return {objectives[0].metric: metrics[RETURNED_NUMBER], **metrics}
        return metrics

    def _take_exit(self, trial: Trial, attempt: AttemptState, exited: Exited) -> None:
        del self.running[trial.trial_id]
        if exited.returned and attempt.has_unread_checkpoint:
            self._starts_over(trial, attempt)
        if attempt.reports_awaiting_pause and not attempt.is_pausing:
            self._warn_if_unpausable()
        self._endings.settle(trial, attempt, exited, is_recalled=self._is_recalled(attempt))

    def _is_recalled(self, attempt: AttemptState) -> bool:
        """A signal counts at once, before the loop has recalled anything."""
        return attempt.is_recalled or self._is_interrupted()

    def _warn_if_unpausable(self) -> None:
        if not self._has_seen_checkpoint:
            how = _HOW_COMMANDS_SAVE if self._plan.is_command else _HOW_PYTHON_SAVES
            self._ledger.notify(f"{_CANNOT_PAUSE} {how}")

    def recall(self, trial_id: str, reason: StopReason | None = None) -> None:
        """Ends an attempt from outside. A class trainable first gets a moment to finish its step and save."""
        attempt = self.running[trial_id]
        if attempt.is_recalled:
            return
        attempt.is_recalled, attempt.recall_reason = True, reason
        if attempt.can_save and reason is not StopReason.TIMEOUT:
            attempt.deadline = self._ledger.now() + UNWIND_S * (10 if attempt.is_saving else 1)
        else:
            self._kill(trial_id, UNWIND_S)

    def enforce_deadlines(self, now: float) -> None:
        for trial_id, attempt in self.running.items():
            if attempt.deadline is None or now < attempt.deadline:
                continue
            if attempt.is_recalled:
                self._kill(trial_id, 1.0)
            elif self._state[trial_id].decision is not Decision.STOP:
                self._ledger.notify(
                    f"Trials that run for over {self._plan.trial_timeout_s:g} "
                    "s (trial_timeout_s) are being ended."
                )
                self.recall(trial_id, StopReason.TIMEOUT)
            else:
                self.recall(trial_id)

    def _kill(self, trial_id: str, grace: float) -> None:
        self.running[trial_id].deadline = math.inf
        self._ledger.executor.kill(trial_id, grace)
