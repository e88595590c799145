"""Takes an experiment's folder, replays its journal, and runs it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from tune.core import events as ev
from tune.core.errors import ConfigError, TuneError
from tune.core.logger import Logger
from tune.core.state import ExperimentState
from tune.core.trial import Trial
from tune.driver.interrupts import Interrupts
from tune.driver.logger_group import LoggerGroup
from tune.driver.loop import Driver
from tune.driver.notices import Notices
from tune.driver.uploading import Uploading
from tune.driver.view_keeper import Events, ViewKeeper
from tune.executors.base import Executor, Job
from tune.loggers.callbacks import THREAD_PREFIX
from tune.runner.plan import Plan
from tune.runner.runner import TrialRunner
from tune.storage.checkpoints import CheckpointStore, FolderStore, NoStore
from tune.storage.files import keep_private
from tune.storage.folder import ExperimentFolder
from tune.storage.inbox import Inbox
from tune.storage.journal import Journal
from tune.storage.lock import DriverLock
from tune.storage.objects import ObjectStore
from tune.storage.reader import JournalReader
from tune.views.experiment import ExperimentView

_driven_here: dict[tuple[int, str], tuple[int, ExperimentState]] = {}
"""By process and folder, the thread and the state of each run."""


def waits_for_caller(folder: ExperimentFolder) -> bool:
    """Whether the experiment's run is in this process, and can answer only once the caller has returned."""
    if not _driven_here or (run := _driven_here.get((os.getpid(), os.path.realpath(folder.path)))) is None:
        return False
    thread, state = run
    is_callback = threading.current_thread().name.startswith(THREAD_PREFIX)
    return thread == threading.get_ident() or (is_callback and state.ended is not None)


def drive(
    plan: Plan,
    executor: Executor,
    folder: ExperimentFolder,
    interrupts: Interrupts,
    notify: Notices,
    *,
    resumes: dict[str, str] | None,
    prepare: Callable[[ViewKeeper], tuple[Job, list[Logger]]],
    uploading: Uploading,
) -> ExperimentView:
    """Runs the plan to its end, and returns the view that has followed the journal.

    Args:
        resumes: The fingerprint that the plan was checked against, or None for a new experiment.
        prepare: Called once the folder is this run's and its past has been read.
    """
    objects = ObjectStore(folder.objects)
    if resumes is not None:
        objects.prefer(plan.context.space.tree)
    with ExitStack() as cleanup:
        is_simulated = not executor.has_files
        trains_here = not (is_simulated or executor.is_concurrent)
        lock = cleanup.enter_context(DriverLock(folder, notify, interrupts.sleep, beats_at_once=trains_here))
        folder = lock.folder
        reader = JournalReader(folder, objects.load)

        def is_unused(failure: BaseException) -> bool:
            return resumes is None and _is_unused(reader.state, failure)

        def delete_if_unused(_: object, failure: BaseException | None, __: object) -> None:
            if failure is not None and is_unused(failure):
                lock.delete_folder()  # It is new and empty, and would take up the name.

        cleanup.push(delete_if_unused)
        mirror = cleanup.enter_context(uploading.mirror(folder, interrupts, is_unused))
        keep_private(folder.bundle, folder.objects)
        store = NoStore() if is_simulated else mirror.store if mirror else FolderStore(folder)
        keeper = ViewKeeper(reader, plan)
        past = replayed(reader, keeper.past(), store, resumes)
        runner = TrialRunner(plan, reader.state, past, executor, store.exists, store.is_here)
        journal = Journal(reader, objects)
        cleanup.callback(journal.close)
        if journal.torn_bytes:
            notify("The journal's last record had been cut short by a crash, and was removed.")
        job, loggers = prepare(keeper)
        if mirror:
            uploading.begin(mirror)
        driver = Driver(
            runner=runner,
            searcher=plan.searcher,
            executor=executor,
            clock=executor.now,
            store=store,
            inbox=Inbox(folder),
            loggers=LoggerGroup(loggers, notify),
            keeper=keeper,
            notices=notify,
            check_claim=mirror.check if mirror else folder.check_claim,
        )
        driver.journal = journal
        place = (os.getpid(), os.path.realpath(folder.path))
        _driven_here[place] = threading.get_ident(), reader.state
        cleanup.callback(_driven_here.pop, place, None)
        driver.run(job, interrupts)
    reader.folder = ExperimentFolder(folder.path)  # Without the claim, since an analysis may be pickled.
    return keeper.view()


def _is_unused(state: ExperimentState, failure: BaseException) -> bool:
    """A cluster refuses a setting only once the first trial waits for it."""
    was_refused = isinstance(failure, ConfigError) and failure.option == "executor" and not state.orders
    return not state.trials or (was_refused and not any(trial.progress.results for trial in state.trials))


def replayed(
    reader: JournalReader, events: Events, store: CheckpointStore, resumes: dict[str, str] | None
) -> Iterator[tuple[ev.Event, Trial | None]]:
    """The journal's events. Once they have been read, it removes the checkpoints that a crash left behind."""
    fingerprint = resumes
    deleted: list[ev.CheckpointDeleted] = []
    for event, trial in events:
        if isinstance(event, ev.CheckpointDeleted):
            deleted.append(event)
        elif isinstance(event, ev.RunStarted | ev.RunEnded):
            deleted.clear()
        if isinstance(event, ev.RunStarted) and not event.only_confirms:
            fingerprint = event.fingerprint
        yield event, trial
    if resumes not in (None, fingerprint):
        raise TuneError(f"Another run has changed {reader.folder.path} since this one began. Run it again.")
    state = reader.state
    leftovers = [
        each.checkpoint for each in deleted if not state.has_checkpoint(each.trial_id, each.checkpoint)
    ]
    for path in [*store.unrecorded(state), *leftovers]:
        store.delete(path)
