"""Takes an experiment's folder, replays its journal, and runs it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

from tune.core.errors import TuneError
from tune.core.view import View
from tune.driver.interrupts import Interrupts
from tune.driver.notices import Notices
from tune.executors.base import Executor, Job
from tune.runner.ledger import Audience
from tune.runner.plan import Plan
from tune.runner.recovery import replay
from tune.runner.runner import TrialRunner
from tune.storage.files import keep_private
from tune.storage.folder import ExperimentFolder
from tune.storage.journal import Journal
from tune.storage.lock import DriverLock
from tune.storage.objects import ObjectStore
from tune.storage.reader import JournalReader


def drive(
    plan: Plan,
    executor: Executor,
    folder: ExperimentFolder,
    interrupts: Interrupts,
    notify: Notices,
    *,
    resumes: dict[str, str] | None,
    prepare: Callable[[JournalReader], tuple[Job, list[View]]],
) -> JournalReader:
    """Runs the plan to its end, and returns the reader that has followed the journal.

    Args:
        resumes: The fingerprint that the plan was checked against, or None for a new experiment.
        prepare: Called once the folder is this run's and its past has been read.
    """
    objects = ObjectStore(folder.objects)
    if resumes is not None:
        objects.prefer(plan.context.space.tree)
    with ExitStack() as cleanup:
        lock = cleanup.enter_context(DriverLock(folder, notify, interrupts.sleep))
        folder = lock.folder
        reader = JournalReader(folder, objects.load)

        def delete_if_unused(failure: object, *_: object) -> None:
            if failure is not None and resumes is None and not reader.state.trials:
                lock.delete_folder()  # It is new and empty, and would take up the name.

        cleanup.push(delete_if_unused)
        keep_private(folder.bundle, folder.objects)
        audience = Audience(plan)
        past = replay(reader, plan, audience)
        if resumes is not None and past.runs and past.runs[-1].fingerprint != resumes:
            raise TuneError(f"Another run has changed {folder.path} since this one began. Run it again.")
        journal = Journal(reader, objects)
        cleanup.callback(journal.close)
        if journal.torn_bytes:
            notify("The journal's last record had been cut short by a crash, and was removed.")
        job, views = prepare(reader)
        TrialRunner(plan, executor, reader, journal, audience, past, views, interrupts).run(job)
    return reader
