"""Finds work for free workers: pending trials first, then whatever the scheduler says."""

from __future__ import annotations

from collections import deque
from enum import Enum, auto

from tune.core import events as ev
from tune.core.errors import ConfigError, TuneError
from tune.core.scheduler import Clone, Resume, Start, Stop, Work
from tune.core.searcher import NoSuggestion
from tune.core.trial import Status, StopReason, Trial
from tune.runner.attempts import Attempts
from tune.runner.config_updates import ConfigUpdates
from tune.runner.creation import TrialMaker
from tune.runner.endings import Endings
from tune.runner.ledger import Ledger
from tune.storage.checkpoints import new_checkpoint_path

_ANY_ROOM = {"cpu": 1e-6}
_UNBOUNDED = 10**9


class Step(Enum):
    DONE_SOMETHING = auto()
    NOTHING_TO_DO = auto()
    NO_ROOM = auto()
    SEARCHER_THINKS = auto()
    SEARCHER_DECLINES = auto()


class Dispatcher:
    def __init__(
        self,
        ledger: Ledger,
        attempts: Attempts,
        endings: Endings,
        pending: deque[str],
        maker: TrialMaker,
        updates: ConfigUpdates,
    ) -> None:
        self._ledger, self._plan, self._state = ledger, ledger.plan, ledger.state
        self._attempts, self._maker, self._updates = attempts, maker, updates
        self._endings, self._pending = endings, pending
        self._usual_needs = _ANY_ROOM if callable(self._plan.resources) else self._plan.resources
        self.asks_scheduler = True

    def step(self) -> Step:
        if self._pending:
            if not self._can_start(trial := self._state[self._pending[0]]):
                return Step.NO_ROOM
            self._pending.popleft()
            if trial.status is Status.PENDING:
                self._start(trial)
            return Step.DONE_SOMETHING
        if not self.asks_scheduler:
            return Step.NOTHING_TO_DO
        if not self._has_room(self._usual_needs):
            return Step.NO_ROOM
        step = self._do(self._plan.scheduler.next_work(not self._state.search_ended))
        if step is Step.SEARCHER_DECLINES and (other := self._plan.scheduler.next_work(False)) is not None:
            return self._do(other)
        return step

    def _has_room(self, needs: dict[str, float]) -> bool:
        if not (running := len(self._attempts.running)):
            return True
        allowed = (self._plan.max_concurrent or _UNBOUNDED) - running
        if allowed <= 0:
            return False
        if self._ledger.executor.has_room(needs):
            return True
        self._ledger.executor.expect(needs, min(self._trials_waiting(), allowed))
        return False

    def _trials_waiting(self) -> int:
        state, planned = self._state, self._plan.planned
        to_create = 0 if state.search_ended else max((planned or _UNBOUNDED) - len(state.trials), 0)
        return len(self._pending) + state.counts[Status.PAUSED] + to_create

    def _needs(self, trial: Trial) -> dict[str, float]:
        """Today's, which a resume or a mutation may have changed."""
        resources = self._plan.resources
        return (
            resources(self._updates.config_for(trial) or trial.config) if callable(resources) else resources
        )

    def _can_start(self, trial: Trial) -> bool:
        return self._has_room(self._needs(trial))

    def _start(self, trial: Trial) -> None:
        try:
            if callable(self._plan.resources):
                self._ledger.executor.capacity(self._needs(trial))
            self._updates.check_loaded(trial)
        except ConfigError as error:
            self._endings.fail(trial, str(error))
        else:
            self._attempts.start(trial, self._updates.config_for(trial), self._needs(trial))

    def _do(self, work: Work | None) -> Step:
        match work:
            case None:
                return Step.NOTHING_TO_DO
            case Start() if not self._state.search_ended:
                return self._create(work)
            case Resume():
                if not self._can_start(trial := self._paused(work)):
                    return Step.NO_ROOM
                self._start(trial)
            case Clone():
                self._clone(self._paused(work), work)
            case Stop():
                self._endings.finish(self._paused(work), StopReason.SCHEDULER)
            case _:
                raise self._refusal(work, "is not allowed now")
        return Step.DONE_SOMETHING

    def _create(self, work: Start) -> Step:
        made = self._maker.next_trial(work.note)
        if made is None:
            return Step.SEARCHER_THINKS
        if made is NoSuggestion.NOT_NOW:
            return Step.SEARCHER_DECLINES
        if isinstance(made, Trial):
            self._pending.append(made.trial_id)
        return Step.DONE_SOMETHING

    def _paused(self, work: Resume | Clone | Stop) -> Trial:
        if work.trial_id not in self._state:
            raise self._refusal(work, "names no trial")
        trial = self._state[work.trial_id]
        if trial.stop_reason is StopReason.NOT_PROMOTED:  # The experiment has grown since.
            return self._ledger.record(ev.TrialReopened(self._ledger.now(), trial.trial_id, Status.PAUSED))
        if trial.status is not Status.PAUSED:
            raise self._refusal(work, f"needs a paused trial, and this one is {trial.status}")
        return trial

    def _clone(self, trial: Trial, work: Clone) -> None:
        if work.donor_id not in self._state or (point := (donor := self._state[work.donor_id]).saved) is None:
            raise self._refusal(work, "needs a donor that has a checkpoint")
        path = new_checkpoint_path(self._state, trial, trial.progress.results, donor)
        self._ledger.files.copy(point.path, path)
        cloned = ev.TrialCloned(
            self._ledger.now(),
            trial.trial_id,
            donor_id=donor.trial_id,
            donor_checkpoint=point.path,
            donor_results=point.progress.results,
            checkpoint=path,
            iteration=point.progress.iteration,
            seconds=point.progress.seconds,
            metrics=point.own_metrics(),
            config=work.config,
        )
        self._ledger.trim_checkpoints(self._ledger.record(cloned))

    def _refusal(self, work: object, problem: str) -> TuneError:
        return TuneError(
            f"{type(self._plan.scheduler).__name__}.next_work returned {work!r}, which {problem}."
        )
