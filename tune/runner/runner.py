"""The TrialRunner."""

from __future__ import annotations

import math
import os
from collections import deque
from collections.abc import Sequence
from typing import Any

from tune.core import events as ev
from tune.core.messages import Message, Reply
from tune.core.trial import Status, StopReason
from tune.core.view import View
from tune.executors.base import Executor, Job
from tune.runner.attempts import Attempts
from tune.runner.config_updates import ConfigUpdates
from tune.runner.creation import TrialMaker
from tune.runner.dispatch import Dispatcher, Step
from tune.runner.endings import Endings
from tune.runner.growth import asks_for_other_trials
from tune.runner.ledger import Audience, Ledger
from tune.runner.plan import Plan
from tune.runner.recovery import Past, recover
from tune.runner.referee import Referee
from tune.runner.suggestions import ThreadedSuggestions
from tune.storage.journal import Journal
from tune.storage.reader import JournalReader

_TICK_S = 0.25
_RETRY_SEARCHER_S = 0.05
_MOST_IDLE_DECLINES = 100
_RESUMABLE: tuple[ev.Outcome, ...] = ("interrupted", "user")


class TrialRunner:
    def __init__(
        self,
        plan: Plan,
        executor: Executor,
        reader: JournalReader,
        journal: Journal,
        audience: Audience,
        past: Past,
        views: Sequence[View],
        interrupts: Any,
    ) -> None:
        self._plan, self._state, self._executor = plan, reader.state, executor
        self._audience, self._past, self._interrupts = audience, past, interrupts
        plan.searcher.caught_up()
        if plan.searcher.slow and executor.sends_trainable:
            audience.suggestions = ThreadedSuggestions(plan.searcher, executor.wake)
        self._ledger = Ledger(plan, executor, reader, journal, audience, views)
        self._pending: deque[str] = deque()
        """The trials that wait to start, in order."""
        referee = Referee(plan)
        self._endings = Endings(self._ledger, referee, self._pending)
        self._attempts = Attempts(
            self._ledger, referee, self._endings, lambda: interrupts.received is not None
        )
        self._maker = TrialMaker(self._ledger, audience.suggestions)
        self._updates = ConfigUpdates(past.runs, plan, len(self._state.trials))
        self._dispatcher = Dispatcher(
            self._ledger, self._attempts, self._endings, self._pending, self._maker, self._updates
        )
        self._outcome: ev.Outcome | None = None
        self._is_confirming = False
        self._budget_ends = math.inf
        self._next_tick = 0.0
        self._idle_declines = 0

    def run(self, job: Job) -> None:
        is_orderly = False
        self._interrupts.listeners.append(self._executor.interrupt)
        try:
            self._executor.open(job)
            self._begin()
            outcome = self._search() if self._plan.searches else "finished"
            if outcome not in (*_RESUMABLE, "fail_fast") and (confirmed := self._confirm()) != "finished":
                outcome = confirmed
            self._ledger.record_run(ev.RunEnded(self._executor.now(), outcome))
            is_orderly = outcome not in _RESUMABLE
        finally:
            self._interrupts.listeners.remove(self._executor.interrupt)
            try:
                self._executor.close()
                self._audience.suggestions.close(wait=is_orderly)
            finally:
                self._ledger.close_views()

    def _loop(self) -> ev.Outcome:
        """Hands out work and takes in messages, until there is none of either."""
        while True:
            self._watch()
            step = Step.NOTHING_TO_DO if self._outcome else self._dispatcher.step()
            if step is Step.DONE_SOMETHING:
                self._idle_declines = 0
            elif self._attempts.running or step is Step.SEARCHER_THINKS:
                self._executor.poll(max(self._next_tick - self._executor.now(), 0.001), self._handle)
            elif step is Step.SEARCHER_DECLINES:
                self._wait_for_searcher()
            else:
                break
        outcome, self._outcome = self._outcome or "finished", None
        if outcome not in _RESUMABLE:
            self._end_leftovers(StopReason.NOT_PROMOTED if outcome == "finished" else StopReason(outcome))
        return outcome

    def _handle(self, trial_id: str, attempt: int, message: Message) -> Reply:
        self._watch()  # Here too, since the inline executor's `poll` lasts a whole trial.
        return self._attempts.handle(trial_id, attempt, message)

    def _watch(self) -> None:
        """Looks out for what ends trials or the run, and does what is due by the clock."""
        self._ledger.folder.check_claim()
        now = self._executor.now()
        if self._outcome is None and (outcome := self._reason_to_stop(now)):
            self._stop(outcome)
        if now >= self._next_tick:
            self._next_tick = now + _TICK_S
            if self._outcome is None and now < self._budget_ends:
                self._next_tick = min(self._next_tick, self._budget_ends)
            if self._executor.has_files:
                self._obey_stop_requests()
            if self._plan.trial_timeout_s or self._executor.has_files:
                self._attempts.enforce_deadlines(now)
            self._ledger.each_view(lambda view: view.tick(now))

    def _reason_to_stop(self, now: float) -> ev.Outcome | None:
        if self._interrupts.received is not None:
            return "interrupted"
        if self._endings.must_end_run:
            return "fail_fast"
        if self._is_confirming:  # Budgets are the search's.
            return None
        if now >= self._budget_ends:
            return "time_budget"
        return "stop_all" if self._plan.stopper is not None and self._plan.stopper.stop_all() else None

    def _stop(self, outcome: ev.Outcome) -> None:
        self._outcome = outcome
        for trial_id in self._attempts.running:
            self._attempts.recall(trial_id)

    def _obey_stop_requests(self) -> None:
        folder = self._ledger.folder.stop_requests
        for name in os.listdir(folder) if os.path.isdir(folder) else ():
            self._ledger.folder.check_claim()
            os.remove(os.path.join(folder, name))
            if name == "all":
                self._stop(self._outcome or "user")
            elif name in self._attempts.running:
                self._attempts.recall(name, StopReason.USER)
            elif name in self._state and not self._state[name].is_finished:
                self._ledger.end(self._state[name], StopReason.USER)

    def _wait_for_searcher(self) -> None:
        """With nothing running, no result can change its mind, so it is not waited for long."""
        self._idle_declines += 1
        if self._idle_declines < _MOST_IDLE_DECLINES:
            self._executor.poll(_RETRY_SEARCHER_S, self._handle)
            return
        name = type(self._plan.searcher).__name__
        self._ledger.notify(
            f"The search ends early: {name} has nothing to suggest, though no trial is running."
        )
        self._maker.end_search()

    def _begin(self) -> None:
        plan, context, now = self._plan, self._plan.context, self._executor.now()
        started = ev.RunStarted(
            now,
            seed=context.seed,
            objectives=list(context.objectives),
            space=context.space.tree,
            settings=plan.settings,
            planned=plan.planned,
            parallelism=context.parallelism,
            mutated=list(plan.scheduler.mutated_keys()),
            constraints=list(context.constraints),
            environment=plan.environment,
            only_confirms=not plan.searches,
            fingerprint=plan.fingerprint,
            kept_changes=plan.kept_changes,
            source_digest=plan.source_digest,
        )
        self._ledger.record_run(started)
        if plan.time_budget_s is not None:
            self._budget_ends = now + plan.time_budget_s - self._state.carried_s
        recover(self._ledger, self._endings, self._pending, self._past)
        self._maker.end_search_if_complete()

    def _search(self) -> ev.Outcome:
        before, past = len(self._state.trials), self._past.runs
        had_work = bool(self._pending)
        outcome = self._loop()
        if len(self._state.trials) == before and outcome == "stop_all":
            self._ledger.notify("The stopper ended the run before any new trial had started.")
        elif (
            len(self._state.trials) == before
            and outcome == "finished"
            and not had_work
            and past
            and asks_for_other_trials(past[-1], self._plan)
        ):
            searched = sum(trial.role == "search" for trial in self._state.trials)
            self._ledger.notify(
                f"No trial was added: the {searched} so far already cover num_samples. Raise it to run more."
            )
        return outcome

    def _confirm(self) -> ev.Outcome:
        if self._plan.confirmation is None:
            return "finished"
        self._is_confirming, self._dispatcher.asks_scheduler = True, False
        if self._plan.searches:
            self._maker.end_search()
        self._maker.create_confirmations(self._plan.confirmation, self._updates)
        self._pending.clear()
        self._pending.extend(
            trial.trial_id
            for trial in self._state.trials
            if trial.role == "confirmation" and trial.status is Status.PENDING
        )
        return self._loop()

    def _end_leftovers(self, reason: StopReason) -> None:
        self._pending.clear()
        for trial in list(self._state.trials):
            if not trial.is_finished and (trial.role == "confirmation") == self._is_confirming:
                self._ledger.end(trial, reason)
