"""A driver for when no run is live. It holds the lock only while it has commands, and runs no trial."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache

from msgspec.structs import replace

from tune.driver.calls import Calls, NoTrials
from tune.driver.logger_group import LoggerGroup
from tune.driver.loop import LOOK_AROUND_S
from tune.driver.notices import Notices
from tune.driver.open_runs import checked_spec, open_plan, read_only, stored_options
from tune.driver.opening import replayed
from tune.driver.resuming import Earlier
from tune.driver.serving import ServingDriver
from tune.driver.view_keeper import SpoiltPlanError, ViewKeeper
from tune.loggers.trial_files import TrialFiles
from tune.runner.plan import Plan
from tune.runner.runner import TrialRunner
from tune.storage.checkpoints import CheckpointStore, FolderStore
from tune.storage.folder import ExperimentFolder
from tune.storage.inbox import Inbox
from tune.storage.journal import Journal
from tune.storage.lock import DriverLock
from tune.storage.mirror.link import link_of
from tune.storage.objects import ObjectStore
from tune.storage.reader import JournalReader

Planner = Callable[[ExperimentFolder, Notices], Plan | None]
"""Plans a new run, once the lock on that folder is held. None if there is no need for one after all."""

_SLOWER_IN_A_SERVER = 4
"""For the inbox and the files of running trials. With 100 experiments, they would outweigh the calls."""


@dataclass
class _Kept:
    """What the next hold can use again, if nobody else has written meanwhile."""

    reader: JournalReader
    objects: ObjectStore
    driver: ServingDriver
    files: TrialFiles


class StandIn:
    """Answers `calls`, and the experiment's inbox. Use it from one thread at a time.

    Args:
        show: Takes the notices.
        is_server: Whether it lasts and can be reached, so that it times leases and keeps slow work on side
            threads. It then runs no user's code, and reads nothing outside the folder of experiments.
    """

    def __init__(
        self, folder: ExperimentFolder, calls: Calls, show: Callable[[str], None], *, is_server: bool
    ) -> None:
        self._folder = folder
        self._calls = calls
        self._inbox = Inbox(folder)
        self._show = show
        self.is_server = is_server
        self._kept: _Kept | None = None
        self._store: CheckpointStore = FolderStore(folder)
        """That of the latest hold."""

    @property
    def reader(self) -> JournalReader | None:
        """That of the latest hold. Its state is the runner's, so nobody else may advance it."""
        return None if self._kept is None else self._kept.reader

    @property
    def has_timed_leases(self) -> bool:
        """Whether to forget it would give leases a fresh term."""
        return self._kept is not None and self._kept.driver.runner.has_timed_leases

    def serve(self, lingers: Callable[[], bool] = lambda: False, planner: Planner | None = None) -> None:
        """Takes the lock, and returns once all calls are answered. Raises BusyError if another has it.

        Args:
            lingers: Whether to keep an open experiment's lock although nothing is to be done.
            planner: Begins a new run first.
        """
        lock = DriverLock(self._folder, self._show, is_stand_in=True)
        try:
            with lock, self._store_for(lock) as store:
                self._store = store
                self._serve_with(lock, lingers, planner)
        except KeyboardInterrupt:
            lock.release()  # That may have been cut short, and a notebook's process lives on.
            raise

    @contextmanager
    def _store_for(self, lock: DriverLock) -> Iterator[CheckpointStore]:
        """Meanwhile it also holds the experiment's mirror, if there is one."""
        if (link := link_of(self._folder)) is None:
            yield FolderStore(lock.folder)
            return
        if self.is_server:
            raise read_only(
                self._folder, f"It is mirrored to {link.url}, which lies outside the server's folder"
            )
        from tune.storage.mirror.mirror import mirrored

        self.forget()  # Its runner asks another hold's store.
        with mirrored(lock.folder, self._show) as store:
            yield store

    def _serve_with(self, lock: DriverLock, lingers: Callable[[], bool], planner: Planner | None) -> None:
        try:
            if planner or self.reader is None or not self.reader.is_current():
                self._build(lock, planner)
            while self._hold(lock, lingers):
                self._build(lock, self._stored_plan)
        except BaseException:
            self.forget()
            raise

    def work_here(self, seconds: float) -> bool:
        """As `ServingDriver.work_here`, so for any thread. A population's scheduler may fit a model."""
        kept = self._kept
        return kept is not None and not kept.reader.state.is_population and kept.driver.work_here(seconds)

    def forget(self) -> None:
        """Frees its memory and its threads. The next hold reads the journal again."""
        if self._kept is not None:
            self._kept.driver.abandon()
        self._kept = None
        self._calls.read_again()
        self._inbox.read_again()

    def _hold(self, lock: DriverLock, lingers: Callable[[], bool]) -> bool:
        """True if a new run is wanted."""
        kept = self._kept
        assert kept is not None
        with self._writing(kept, lock):
            kept.driver.serve(lambda: kept.reader.state.is_open and lingers())
        return kept.driver.runner.is_over

    @contextmanager
    def _writing(self, kept: _Kept, lock: DriverLock) -> Iterator[None]:
        kept.reader.folder = lock.folder
        with closing(Journal(kept.reader, kept.objects)) as journal:
            kept.driver.journal = journal
            kept.driver.store = self._store
            kept.driver.check_claim = lock.folder.check_claim
            if lock.follows_crash:
                kept.files.catch_up()
            try:
                yield
            finally:
                kept.reader.folder = self._folder

    def _stored_plan(self, _: ExperimentFolder, notify: Notices, *, begins_run: bool = True) -> Plan:
        earlier = Earlier(self._folder)
        options = stored_options(earlier, is_confined=self.is_server)
        return open_plan(checked_spec(options, self._folder), earlier, notify, begins_run=begins_run)

    def _build(self, lock: DriverLock, planner: Planner | None) -> None:
        try:
            # After a crash, the records of deleted checkpoints tell which files are left over.
            self._build_anew(lock, planner, may_skip=planner is None and not lock.follows_crash)
        except SpoiltPlanError:
            self._build_anew(lock, planner, may_skip=False)

    def _build_anew(self, lock: DriverLock, planner: Planner | None, *, may_skip: bool) -> None:
        self.forget()
        notify = Notices(cache(self._show))  # Each once, as in a run.
        plan = planner and planner(lock.folder, notify)
        if plan is None:
            notify.is_muted = True  # What planning says was said when the run began.
            plan = self._stored_plan(lock.folder, notify, begins_run=False)
        plan = replace(plan, times_leases=self.is_server)
        objects = ObjectStore(self._folder.objects)
        objects.prefer(plan.context.space.tree)
        reader = JournalReader(lock.folder, None if self.is_server else objects.load)
        store = self._store
        executor = NoTrials(self._calls, is_concurrent=self.is_server)
        keeper = ViewKeeper(reader, plan)
        past = replayed(reader, keeper.past(may_skip=may_skip), store, None)
        runner = TrialRunner(plan, reader.state, past, executor, store.exists)
        notify.is_muted = False
        notify.pass_over(notice.text for notice in reader.state.notices if not plan.begins_run)
        slower = _SLOWER_IN_A_SERVER if self.is_server else 1
        files = TrialFiles(reader, plan.settings["loggers"], notify, turns=slower)
        driver = ServingDriver(
            runner=runner,
            searcher=plan.searcher,
            executor=executor,
            clock=executor.now,
            store=store,
            inbox=self._inbox,
            calls=self._calls,
            loggers=LoggerGroup([files], notify),
            keeper=keeper,
            notices=notify,
            check_claim=lock.folder.check_claim,
            look_around_s=slower * LOOK_AROUND_S,
        )
        self._kept = _Kept(reader, objects, driver, files)
