"""What becomes of a trial when its attempt is over: it finishes, fails, pauses or waits to start again."""

from __future__ import annotations

import errno
import os
from collections import Counter, deque
from collections.abc import Iterable

from tune.core import events as ev
from tune.core.messages import Exited
from tune.core.trial import FULLY_TRAINED, Decision, Status, StopReason, Trial
from tune.runner.attempt_state import AttemptState
from tune.runner.ledger import Ledger
from tune.runner.referee import Referee

_MOST_LOST_NODES = 3
_MOST_WITHOUT_METRIC = 3
_MOST_FIRST_FAILURES = 25


class Endings:
    def __init__(self, ledger: Ledger, referee: Referee, pending: deque[str]) -> None:
        self._ledger, self._plan, self._referee = ledger, ledger.plan, referee
        self._pending = pending
        self._lost_nodes: Counter[str] = Counter()
        self._without_metric: set[int] = set()
        self.must_end_run = False

    def settle(self, trial: Trial, attempt: AttemptState, exited: Exited, *, is_recalled: bool) -> None:
        ledger = self._ledger
        if exited.disk_full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if error := attempt.fault or (exited.error if exited.is_fatal else None):
            self.must_end_run |= exited.is_fatal
            self.fail(trial, error)
        elif exited.lacks_metric and exited.error:
            self._fail_without_metric(trial, exited.error)
        elif attempt.starts_over:
            self._requeue(trial, "driver")
            ledger.record(ev.TrialRewound(ledger.now(), trial.trial_id, 0))
        elif exited.error and not exited.lost_node and not is_recalled:
            self._retry_or_fail(trial, exited.error)
        elif trial.decision is Decision.STOP and not self._lacks_final_save(trial):
            self.finish(trial, trial.stop_reason or StopReason.SCHEDULER, attempt.reported_keys)
        elif attempt.recall_reason and not exited.returned:
            ledger.end(trial, attempt.recall_reason)
        elif attempt.is_pausing and trial.is_saved:
            ledger.record(ev.TrialPaused(ledger.now(), trial.trial_id))
        elif (is_recalled or attempt.is_saving) and not exited.returned and not exited.lost_node:
            self._requeue(trial, "driver")
        elif exited.lost_node:
            self._move_elsewhere(trial, exited.error or "Its node was lost.")
        else:
            self.finish(trial, StopReason.COMPLETED, attempt.reported_keys)

    def settle_orphan(self, trial: Trial) -> None:
        """Its driver died. What was decided on its last result stands."""
        if trial.decision is Decision.STOP and not self._lacks_final_save(trial):
            self.finish(trial, trial.stop_reason or StopReason.SCHEDULER)
        elif trial.decision is Decision.PAUSE and trial.is_saved:
            self._ledger.record(ev.TrialPaused(self._ledger.now(), trial.trial_id))
        else:
            self._requeue(trial, "driver")

    def _lacks_final_save(self, trial: Trial) -> bool:
        """Whether a class was trained in full but cut off while it saved, so that its model would be lost."""
        is_due = (
            self._plan.can_save and trial.stop_reason in FULLY_TRAINED and self._referee.wants_save(trial)
        )
        return is_due and not trial.is_saved

    def finish(self, trial: Trial, reason: StopReason, reported_keys: Iterable[str] = ()) -> None:
        if error := self._referee.missing_metric(trial, reported_keys):
            self._fail_without_metric(trial, error)
            return
        self._ledger.end(trial, reason)
        if reason is not StopReason.SCHEDULER:
            self._referee.warn_of_unseen_keys()

    def _fail_without_metric(self, trial: Trial, error: str) -> None:
        self.fail(trial, error)
        if trial.number >= _MOST_WITHOUT_METRIC:
            return
        self._without_metric.add(trial.number)
        if len(self._without_metric) == _MOST_WITHOUT_METRIC and not self._has_any_score():
            self.must_end_run = True
            self._ledger.notify(
                f"The first {_MOST_WITHOUT_METRIC} trials ended without the metric, so the run ends here. "
                "Correct its name, or report it, as NaN for a config that has no score. Then run it again."
            )

    def fail(self, trial: Trial, error: str) -> None:
        self.must_end_run |= self._plan.fail_fast
        self._ledger.end(trial, StopReason.ERROR, error)
        counts = self._ledger.state.counts
        is_hopeless = counts[Status.ERROR] == _MOST_FIRST_FAILURES and not counts[Status.TERMINATED]
        if is_hopeless and self._plan.planned is None and not self._has_any_score():
            self.must_end_run = True  # Or it would fail thousands more until its budget is spent.
            self._ledger.notify(f"The first {_MOST_FIRST_FAILURES} trials all failed, so the run ends here.")

    def _has_any_score(self) -> bool:
        state = self._ledger.state
        results = (trial.progress.scored for trial in state.trials)
        return any(
            each and all(goal.value(each) is not None for goal in state.objectives) for each in results
        )

    def _requeue(self, trial: Trial, cause: ev.Cause, error: str | None = None) -> None:
        self._ledger.record(ev.TrialInterrupted(self._ledger.now(), trial.trial_id, cause, error))
        self._pending.append(trial.trial_id)

    def _retry_or_fail(self, trial: Trial, error: str) -> None:
        if self._plan.max_failures == -1 or trial.failures < self._plan.max_failures:
            self._requeue(trial, "failure", error)
        else:
            self.fail(trial, error)

    def _move_elsewhere(self, trial: Trial, error: str) -> None:
        self._lost_nodes[trial.trial_id] += 1
        if (count := self._lost_nodes[trial.trial_id]) > _MOST_LOST_NODES:
            self.fail(
                trial, f"{error} That has happened to this trial {count} times, so it may be the cause."
            )
        else:
            self._requeue(trial, "lost_node", error)
