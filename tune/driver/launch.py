"""One run from beginning to end. Each step is in a file of its own, and this one gives their order."""

from __future__ import annotations

from typing import Any

from tune.analysis.experiment import ExperimentAnalysis
from tune.core.errors import ConfigError
from tune.core.logger import Logger
from tune.driver.closing import close
from tune.driver.interrupts import Interrupts
from tune.driver.notices import Notices
from tune.driver.opening import drive
from tune.driver.packing import Package
from tune.driver.resuming import Earlier
from tune.driver.starting import folder_to_resume, start_confirmation, start_search
from tune.driver.wiring import job_for, loggers_for
from tune.executors.base import Job
from tune.loggers.console import Printer
from tune.spec.command_checks import check_before_running
from tune.spec.options import ExperimentSpec
from tune.storage.files import FULL_DISK_ERRORS, cannot_write
from tune.storage.folder import ExperimentFolder, create_folder
from tune.storage.reader import JournalReader
from tune.worker.restarts import refuse_restart


class Launch:
    """Making one checks everything and writes nothing. `run` does the rest."""

    def __init__(
        self,
        spec: ExperimentSpec,
        *,
        prefix: str = "",
        resume_hint: str = "run it again with resume=True",
        on_change_hint: str = 'on_change="{}"',
        folder: ExperimentFolder | None = None,
        is_stored: bool = False,
        only_confirm: bool = False,
        described: Any = None,
    ) -> None:
        """Decides what the run continues, plans it, and packs its trainable.

        Args:
            prefix: Marks its lines when several runs share the terminal.
            resume_hint: How this caller's user resumes a run.
            on_change_hint: How that user spells `on_change`, with `{}` for its value.
            folder: An experiment to resume, whatever the spec says.
            is_stored: The trainable is the one in that folder.
            only_confirm: Leave that experiment's search as it stands, and confirm it with its own trainable.
            described: What an experiment file says of the trainable and the config.
        """
        refuse_restart()
        if spec.trainable is None:
            raise ConfigError("tune.run needs a trainable: a function, a Trainable subclass or a name.")
        self._spec = spec
        self._resume_hint = resume_hint
        self._printer = Printer(spec.verbose, prefix)
        self._notify = Notices(self._printer.notify)
        folder = folder or folder_to_resume(spec, self._notify, resume_hint)
        earlier = Earlier(folder) if folder else None
        if earlier and only_confirm:
            self._start = start_confirmation(spec, earlier, self._notify)
        else:
            check_before_running(spec)
            self._start = start_search(
                spec, earlier, self._notify, is_stored=is_stored, described=described, hint=on_change_hint
            )
        self._package = Package(self._start.contents, self._start.plan, self._start.earlier)

    def run(self, interrupts: Interrupts) -> ExperimentAnalysis:
        """Returns when the run has ended. Raises TuneError if it could not go on, or if trials failed."""
        earlier = self._start.earlier
        try:
            reader = drive(
                self._package.plan,
                self._spec.executor,
                earlier.folder if earlier else self._new_folder(),
                interrupts,
                self._notify,
                resumes=earlier.fingerprint if earlier else None,
                prepare=self._prepare,
            )
        except OSError as error:
            where = self._spec.storage_path
            is_there = str(error.filename).startswith(where) or where.startswith(str(error.filename))
            if is_there or error.errno in FULL_DISK_ERRORS:
                raise cannot_write(where, error) from None
            raise
        return close(self._spec, self._start.plan, reader, self._printer, self._resume_hint)

    def _new_folder(self) -> ExperimentFolder:
        name = self._spec.name
        folder = create_folder(self._spec.storage_path, name)
        if self._spec.resume and folder.name != name:
            self._notify(f"This run is the new experiment {folder.name!r}.")
        elif folder.name != name:
            self._notify(
                f"The name {name!r} is in use, so this run is {folder.name!r}. "
                f"To continue a run instead, {self._resume_hint}."
            )
        return folder

    def _prepare(self, reader: JournalReader) -> tuple[Job, list[Logger]]:
        self._package.write(reader.folder)
        job = job_for(self._spec, self._start.plan, reader.folder, self._notify)
        return job, loggers_for(self._start, reader, self._printer, self._notify)
