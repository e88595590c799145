"""The loop that joins the TrialRunner to a clock, a journal, an executor and a checkpoint store."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

from tune.core import events as ev
from tune.core.logger import Logger
from tune.core.messages import Message, Reply
from tune.core.searcher import SearchAlgorithm
from tune.driver.background import Background, SideThreads
from tune.driver.calls import Calls
from tune.driver.interrupts import Interrupts
from tune.driver.notices import Notices
from tune.driver.view_keeper import ViewKeeper
from tune.executors.base import Executor, Job
from tune.runner import instructions as do
from tune.runner.runner import TrialRunner
from tune.runner.stimuli import (
    Fetched,
    FromOutside,
    FromWorker,
    Noticed,
    Proposed,
    Signalled,
    Stimulus,
    Stored,
    Tick,
)
from tune.storage.checkpoints import CheckpointStore
from tune.storage.claims import ClaimLostError
from tune.storage.inbox import Inbox
from tune.storage.journal import Journal

LOOK_AROUND_S = 0.25
TICK = Tick()

_LOOK_FOR_MORE_S = 0.01
_FIT_SWITCH_INTERVAL_S = 0.0005


@dataclass(kw_only=True)
class Driver:
    """Feeds the runner its stimuli, and carries out its instructions. It decides nothing itself."""

    runner: TrialRunner
    searcher: SearchAlgorithm
    executor: Executor
    clock: Callable[[], float]
    journal: Journal = field(init=False)
    store: CheckpointStore
    inbox: Inbox
    calls: Calls = field(default_factory=Calls)
    loggers: Logger
    keeper: ViewKeeper
    notices: Notices
    check_claim: Callable[[], None]
    look_around_s: float = LOOK_AROUND_S

    def __post_init__(self) -> None:
        self._stimuli: deque[Stimulus | BaseException] = deque()
        """Side threads and signal handlers add to it too."""
        self._storing = Background(self._stimuli.append)
        self._searching = self._fetching = self._storing
        if self.executor.is_concurrent:
            self._fetching = SideThreads(self._post)
            self._storing = SideThreads(self._post)
            if self.searcher.slow:
                self._searching = SideThreads(self._post, keeps_threads=True)
        self._undeleted: dict[str, str] = {}
        """Deleted checkpoints whose files a logger still needs, each with its trial's id."""
        self._asking: tuple[str, int] | None = None
        """The attempt whose message is being handled. The executor takes its reply as a return value."""
        self._reply: Reply | None = None
        self._next_look = 0.0
        self._waits_for_searcher = False

    def run(self, job: Job, interrupts: Interrupts) -> None:
        """Returns when the run is over, and all that it started has ended."""
        with ExitStack() as cleanup:
            cleanup.callback(self._close_loggers)
            cleanup.callback(self._end_background_work)
            cleanup.callback(self.executor.close)
            self._stimuli.append(TICK)
            cleanup.enter_context(interrupts.listening(self._take_signal))
            self.executor.open(replace(job, record=self._stimuli.append))
            self._feed()
            while not self.runner.is_over:
                self._look_around()
                self._stimuli.append(TICK)
                self._feed()
            self._keep_cache()
        self._look_for_notices()
        self._feed()

    def _take_message(self, trial_id: str, attempt: int, message: Message) -> Reply | None:
        self._look_around()  # Here too, since the inline executor's `poll` lasts a whole trial.
        self._asking = (trial_id, attempt)
        self._reply = None
        self._stimuli.append(FromWorker(trial_id, attempt, message))
        self._feed()
        self._asking = None
        return self._reply

    def _take_signal(self) -> None:
        self._stimuli.append(Signalled())
        self.executor.interrupt()

    def _post(self, stimulus: Stimulus | BaseException) -> None:
        self._stimuli.append(stimulus)
        self.executor.wake()

    def _look_around(self) -> None:
        now = self.clock()
        if now >= self._next_look or self.notices.unrecorded:
            self.check_claim()
            self._look_for_notices()
            self._stimuli.extend(FromOutside(key, command) for key, command in self.inbox.commands())
            self._next_look = now + (_LOOK_FOR_MORE_S if self.inbox.is_busy else self.look_around_s)
            self.loggers.tick(now)
            self._delete_unneeded()
            self._keep_cache()

    def _keep_cache(self) -> None:
        if (write := self.keeper.due_write()) is not None:
            self._searching.submit("searcher", write)

    def _look_for_notices(self) -> None:
        while self.notices.unrecorded:
            self._stimuli.append(Noticed(self.notices.unrecorded.popleft()))

    def _feed(self) -> None:
        while self._stimuli:
            stimulus = self._stimuli.popleft()
            if isinstance(stimulus, BaseException):
                raise stimulus
            for instruction in self.runner.handle(stimulus, self.clock()):
                self._carry_out(instruction)

    def _carry_out(self, instruction: do.Instruction) -> None:  # noqa: C901
        match instruction:
            case do.Record():
                self._record(instruction)
            case do.TellSearcher() if not self.searcher.slow:
                self.searcher.observe(instruction.event, instruction.trial)
            case do.TellSearcher():
                self._searching.submit(
                    "searcher", partial(self.searcher.observe, instruction.event, instruction.trial)
                )
            case do.SendReply() if (instruction.trial_id, instruction.attempt) == self._asking:
                self._reply = instruction.reply
            case do.Wait():
                self._wait(instruction.until)
            case do.ExpectTrials():
                self.executor.expect(instruction.resources, instruction.count)
            case do.AskSearcher() if not self.searcher.slow:
                self._stimuli.append(Proposed(self.searcher.propose(instruction.number)))
            case do.AskSearcher():
                self._searching.submit("searcher", partial(self._propose, instruction.number))
            case do.StartAttempt():
                self.executor.start(instruction.task)
            case do.SendReply():
                self.executor.reply(instruction.trial_id, instruction.reply)
            case do.KillAttempt():
                self.executor.kill(instruction.trial_id, instruction.grace_s)
            case do.StoreCheckpoint() | do.CopyCheckpoint():
                self._undeleted.pop(instruction.path, None)  # It is being replaced.
                self._storing.submit(instruction.trial_id, partial(self._store, instruction))
            case do.FetchTrial():
                self._fetching.submit(instruction.trial.trial_id, partial(self._fetch, instruction))
            case do.DeleteCheckpoint():
                self._undeleted[instruction.path] = instruction.trial_id
                self._delete_unneeded()
            case do.AnswerCommand():
                self.calls.answer(instruction.key, instruction.answer)
                self.inbox.answer(instruction.key, instruction.answer)
            case do.Abort():
                raise instruction.error

    def _wait(self, until: float) -> None:
        self.executor.poll(max(min(until, self._next_look) - self.clock(), 0.001), self._take_message)

    def _record(self, record: do.Record) -> None:
        event = record.event
        if type(event) is ev.RunEnded:
            self._storing.finish()  # A resume looks for leftovers only after a crash.
            self._waits_for_searcher = event.reason not in ev.RESUMABLE
        self.journal.append(event)
        if type(event) is ev.Notice:
            self.notices.show(event.text)
        self.keeper.observe(event, record.trial)
        self.loggers.observe(event, record.trial)

    def _propose(self, number: int) -> Proposed:
        # A fit in pure Python would otherwise hold the interpreter for 5 ms at each of the loop's calls.
        usual = sys.getswitchinterval()
        sys.setswitchinterval(min(usual, _FIT_SWITCH_INTERVAL_S))
        try:
            return Proposed(self.searcher.propose(number))
        finally:
            if usual > _FIT_SWITCH_INTERVAL_S:
                sys.setswitchinterval(usual)

    def _store(self, order: do.StoreCheckpoint | do.CopyCheckpoint) -> Stored:
        if isinstance(order, do.StoreCheckpoint):
            self.store.commit(order.staged, order.path)
        else:
            self.store.copy(order.source, order.path)
        return Stored(order.trial_id)

    def _fetch(self, order: do.FetchTrial) -> Fetched:
        self.store.fetch(order.trial, order.checkpoints)
        return Fetched(order.trial.trial_id)

    def _delete_unneeded(self) -> None:
        for path in [path for path in self._undeleted if not self.loggers.needs(path)]:
            self._storing.submit(self._undeleted.pop(path), partial(self.store.delete, path))

    def _end_background_work(self) -> None:
        self._fetching.abandon()
        if isinstance(sys.exception(), KeyboardInterrupt):  # The second Ctrl-C ends a run at once.
            self._storing.abandon()
        if not self._waits_for_searcher:
            self._searching.abandon()
        self._searching.finish()
        self._storing.finish()

    def _close_loggers(self) -> None:
        """After a lost claim, what they have not written yet stays unwritten."""
        try:
            self.check_claim()
        except (ClaimLostError, OSError):
            self.loggers.abandon()
            raise
        self.loggers.close()
        self._delete_unneeded()
        self._storing.finish()
