"""The TrialRunner."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from enum import Enum, auto

from tune.core import events as ev
from tune.core.commands import Command, EndTrial, StopRun
from tune.core.state import ExperimentState
from tune.core.trial import StopReason, Trial
from tune.runner.attempts import Attempts
from tune.runner.config_updates import ConfigUpdates
from tune.runner.creation import TrialMaker
from tune.runner.dispatch import Dispatcher, Room, Step
from tune.runner.endings import Endings
from tune.runner.growth import asks_for_other_trials
from tune.runner.instructions import Abort, AnswerCommand, Instruction, Wait
from tune.runner.ledger import Ledger
from tune.runner.plan import Plan
from tune.runner.policy_feed import PolicyFeed
from tune.runner.recovery import Past, recover
from tune.runner.referee import Referee
from tune.runner.stimuli import FromOutside, FromWorker, Noticed, Proposed, Signalled, Stimulus, Stored, Tick

_RETRY_SEARCHER_S = 0.05
_MOST_IDLE_DECLINES = 100


class _Stage(Enum):
    """Ticks take a run through these in order."""

    NEW = auto()
    RECOVERING = auto()
    SEARCHING = auto()
    CHOOSING_FINALISTS = auto()
    CONFIRMING = auto()
    ENDING = auto()
    OVER = auto()


class TrialRunner:
    """Decides everything about a run, and does nothing: it has no clock, no thread and no file.

    A driver gives it one stimulus at a time, beginning with a `Tick`, and carries out what it returns.

    Args:
        plan: The run's policies and limits.
        state: The experiment's state, which `past_events` bring up to date as they are read.
        past_events: The journal so far. The policies hear of it, and nothing is decided again.
        room: Answers whether a trial fits.
        is_stored: Answers whether a checkpoint's files exist.
    """

    def __init__(
        self,
        plan: Plan,
        state: ExperimentState,
        past_events: Iterable[tuple[ev.Event, Trial | None]],
        room: Room,
        is_stored: Callable[[str], bool],
    ) -> None:
        self._plan = plan
        self._state = state
        self._past = Past()
        feed = PolicyFeed(plan.scheduler)
        for event, trial in past_events:
            self._past.note(event, trial, plan)
            if feed.tell_scheduler(event, trial, is_past=True):
                plan.searcher.observe(event, trial)
        plan.searcher.caught_up()
        self._ledger = Ledger(state, feed, plan.retention)
        referee = Referee(plan, self._ledger.notify)
        self._endings = Endings(plan, state, self._ledger, referee)
        self._attempts = Attempts(plan, state, self._ledger, referee, self._endings, is_stored)
        self._maker = TrialMaker(plan, state, self._ledger)
        self._updates = ConfigUpdates(self._past.runs, plan, len(state.trials))
        self._dispatcher = Dispatcher(
            plan, state, self._ledger, room, self._attempts, self._endings, self._maker, self._updates
        )
        self._stage = _Stage.NEW
        self._stop_order: ev.RunEndReason | None = None
        """From a signal or a command. It holds for every stage."""
        self._stopping_for: ev.RunEndReason | None = None
        """Why this stage starts no more attempts."""
        self._end_reason: ev.RunEndReason = "finished"
        self._budget_ends = math.inf
        self._idle_declines = 0
        self._trials_at_start = len(state.trials)
        self._had_work_at_start = False

    @property
    def is_over(self) -> bool:
        """Whether the run's end has been recorded."""
        return self._stage is _Stage.OVER

    def handle(self, stimulus: Stimulus, now: float) -> list[Instruction]:
        """Returns the records and instructions that follow from the stimulus. `now` is in seconds."""
        instructions = self._ledger.instructions = []
        self._ledger.now = now
        try:
            self._take(stimulus)
        except Exception as error:
            instructions.append(Abort(error))
        return instructions

    def _take(self, stimulus: Stimulus) -> None:
        match stimulus:
            case FromWorker():
                self._watch()  # Here too, since no tick comes while an inline trial runs.
                self._attempts.take(stimulus.trial_id, stimulus.attempt, stimulus.message)
            case Tick():
                self._tick()
            case Proposed():
                self._dispatcher.take_proposal(stimulus.answer)
            case Stored() if stimulus.trial_id in self._attempts.running:
                self._attempts.take_stored(stimulus.trial_id)
            case Stored():
                self._dispatcher.take_copy()
            case FromOutside():
                self._take_command(stimulus.key, stimulus.command)
            case Noticed():
                self._ledger.notify(stimulus.text)
            case Signalled():
                self._order_stop("interrupted")

    def _order_stop(self, reason: ev.RunEndReason) -> None:
        """At once, since the next stimulus may bring a reply or an exit that depends on it."""
        self._stop_order = reason
        self._watch()

    def _take_command(self, key: str, command: Command | None) -> None:
        if key not in self._state.answers:
            refusal = self._refusal_of(command)
            self._ledger.record_run(ev.Commanded(self._ledger.now, key, command, refusal))
            match None if refusal else command:
                case StopRun():
                    self._order_stop(self._stop_order or "user")
                case EndTrial(trial_id) if trial_id in self._attempts.running:
                    self._attempts.cancel(trial_id, StopReason.USER)
        self._ledger.instructions.append(AnswerCommand(self._state.answers[key]))

    def _refusal_of(self, command: Command | None) -> str | None:
        match command:
            case None:
                return (
                    "The run does not know this command. It may have been started by another release of tune."
                )
            case EndTrial(trial_id) if trial_id not in self._state:
                return f"There is no trial {trial_id!r}."
            case EndTrial(trial_id) if self._state[trial_id].is_finished:
                return f"{trial_id} has already ended."
        return None

    def _tick(self) -> None:
        match self._stage:
            case _Stage.SEARCHING | _Stage.CONFIRMING:
                self._work()
            case _Stage.NEW:
                self._begin()
            case _Stage.RECOVERING:
                recover(self._plan, self._state, self._past, self._ledger, self._attempts)
                self._maker.end_search_if_complete()
                self._had_work_at_start = bool(self._state.pending)
                self._stage = _Stage.SEARCHING if self._plan.searches else _Stage.CHOOSING_FINALISTS
            case _Stage.CHOOSING_FINALISTS:
                self._choose_finalists()
            case _Stage.ENDING:
                self._ledger.record_run(ev.RunEnded(self._ledger.now, self._end_reason))
                self._stage = _Stage.OVER

    def _begin(self) -> None:
        self._ledger.record_run(self._plan.started(self._ledger.now))
        if self._plan.time_budget_s is not None:
            self._budget_ends = self._ledger.now + self._plan.time_budget_s - self._state.carried_s
        self._stage = _Stage.RECOVERING

    def _work(self) -> None:
        """Hands out one piece of work, or waits, or ends the stage if there is nothing to wait for."""
        self._watch()
        for trial_id in sorted(self._state.to_end):
            if trial_id not in self._attempts.running:
                self._ledger.end(self._state[trial_id], StopReason.USER)
        if self._stopping_for:
            step = Step.MUST_WAIT if self._dispatcher.cloning else Step.NOTHING_TO_DO
        else:
            step = self._dispatcher.step(only_confirms=self._stage is _Stage.CONFIRMING)
        if step is Step.SEARCHER_ASKED:
            return
        if step is Step.DONE_SOMETHING:
            self._idle_declines = 0
        elif self._attempts.running or step is Step.MUST_WAIT:
            budget_ends = math.inf if self._stopping_for else self._budget_ends
            self._ledger.instructions.append(Wait(min(budget_ends, self._attempts.next_deadline)))
        elif step is Step.SEARCHER_DECLINES:
            self._wait_for_searcher()
        else:
            self._end_stage()

    def _watch(self) -> None:
        """Looks out for what ends the stage, or an attempt."""
        if self._stopping_for is None and (reason := self._reason_to_stop()):
            self._stopping_for = reason
            for trial_id in self._attempts.running:
                self._attempts.interrupt(trial_id)
        if self._ledger.now >= self._attempts.next_deadline:
            self._attempts.enforce_deadlines()

    def _reason_to_stop(self) -> ev.RunEndReason | None:
        if self._stop_order:
            return self._stop_order
        if self._endings.must_end_run:
            return "fail_fast"
        if self._ledger.now >= self._budget_ends:
            return "time_budget"
        stopper = self._plan.stopper if self._stage is _Stage.SEARCHING else None
        return "stop_all" if stopper is not None and stopper.stop_all() else None

    def _wait_for_searcher(self) -> None:
        """With nothing running, no result can change its mind, so it is not waited for long."""
        self._idle_declines += 1
        if self._idle_declines < _MOST_IDLE_DECLINES:
            self._ledger.instructions.append(Wait(self._ledger.now + _RETRY_SEARCHER_S))
            return
        name = type(self._plan.searcher).__name__
        self._ledger.notify(
            f"The search ends early: {name} has nothing to suggest, though no trial is running."
        )
        self._maker.end_search()

    def _end_stage(self) -> None:
        role = "search" if self._stage is _Stage.SEARCHING else "confirmation"
        self._end_reason = self._stopping_for or self._end_reason
        if self._stopping_for not in ev.RESUMABLE:
            reason = StopReason(self._stopping_for or StopReason.NOT_PROMOTED)
            for trial in [
                trial for trial in self._state.trials if trial.role == role and not trial.is_finished
            ]:
                self._endings.cut_short(trial, reason)
        if role == "search" and len(self._state.trials) == self._trials_at_start:
            self._explain_no_new_trials()
        goes_on = role == "search" and self._stopping_for not in (*ev.RESUMABLE, "fail_fast")
        self._stage = _Stage.CHOOSING_FINALISTS if goes_on else _Stage.ENDING
        self._stopping_for = None

    def _explain_no_new_trials(self) -> None:
        past_runs = self._past.runs
        if self._end_reason == "stop_all":
            self._ledger.notify("The stopper ended the run before any new trial had started.")
        elif (
            self._end_reason == "finished"
            and not self._had_work_at_start
            and past_runs
            and asks_for_other_trials(past_runs[-1], self._plan)
        ):
            searched = sum(trial.role == "search" for trial in self._state.trials)
            self._ledger.notify(
                f"No trial was added: the {searched} so far already cover num_samples. Raise it to run more."
            )

    def _choose_finalists(self) -> None:
        if self._plan.confirmation is None:
            self._stage = _Stage.ENDING
            return
        if self._plan.searches:
            self._maker.end_search()
        self._maker.create_confirmations(self._plan.confirmation, self._updates)
        self._budget_ends = math.inf  # The budget is the search's.
        self._stage = _Stage.CONFIRMING
