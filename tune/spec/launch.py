"""One run from beginning to end: checks, folder, lock, runner, closing words."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from tune.analysis.experiment import ExperimentAnalysis
from tune.analysis.summary import closing_summary, failure_summary
from tune.core.errors import TuneError
from tune.core.view import View
from tune.executors.base import Job
from tune.loggers.callbacks import Callbacks
from tune.loggers.console import Printer, Progress
from tune.loggers.overview import ProgressReporter
from tune.loggers.trial_files import TrialFiles
from tune.runner.interrupts import Interrupts
from tune.runner.ledger import Audience
from tune.runner.recovery import replay
from tune.runner.runner import TrialRunner
from tune.spec.bundle import bundle, checked_trainable
from tune.spec.options import parse_options
from tune.spec.planning import make_plan
from tune.spec.stored import environment, pack_options, write_options
from tune.storage.files import FULL_DISK_ERRORS, cannot_write
from tune.storage.folder import ExperimentFolder, create_folder, plain_folder_name
from tune.storage.journal import Journal
from tune.storage.lock import DriverLock
from tune.storage.objects import ObjectStore
from tune.storage.reader import JournalReader, newest_run, runs_of
from tune.worker.process import refuse_restart
from tune.worker.wrappers import name_of

OUTPUT_FILE = "output.log"


class Launch:
    """Making one checks everything and writes nothing. `run` does the rest."""

    def __init__(
        self,
        trainable: Any,
        given: Mapping[str, Any],
        *,
        prefix: str = "",
        resume_hint: str = "run it again with resume=True",
        folder: ExperimentFolder | None = None,
        only_confirm: bool = False,
    ) -> None:
        """A `prefix` marks its lines when several runs share the terminal. `folder` is one to resume."""
        refuse_restart()
        options = self._options = parse_options(given)
        self._trainable = checked_trainable(trainable)
        options["name"] = (
            options["name"]
            or plain_folder_name(name_of(trainable).rpartition(":")[2].strip("<>"))
            or "experiment"
        )
        self._resume_hint = resume_hint
        self._printer = Printer(options["verbose"], prefix)
        self._folder = folder or (
            newest_run(options["storage_path"], options["name"]) if options["resume"] else None
        )
        past_runs = runs_of(self._folder) if self._folder else []
        seed = (
            options["seed"]
            if options["seed"] is not None
            else past_runs[0].seed
            if past_runs
            else secrets.randbelow(10**6)
        )
        is_stored = options["executor"].sends_trainable and not only_confirm
        self._packed_options = pack_options(given, self._trainable) if is_stored else None
        plan, self._capacity = make_plan(self._trainable, options, seed, self._printer.notify, past_runs)
        self._bundle = bundle(self._trainable, plan.context.space) if plan.executor.sends_trainable else None
        versions = (
            environment(self._bundle.libraries if self._bundle else ()) if plan.executor.has_files else {}
        )
        self._plan = replace(plan, searches=not only_confirm, environment=versions)

    def run(self, interrupts: Interrupts) -> ExperimentAnalysis:
        try:
            reader = self._run_in(self._folder or self._new_folder(), interrupts)
        except OSError as error:
            where = self._options["storage_path"]
            if (
                error.errno in FULL_DISK_ERRORS
                or str(error.filename).startswith(where)
                or where.startswith(str(error.filename))
            ):
                raise cannot_write(where, error) from None
            raise
        analysis = ExperimentAnalysis._from_reader(reader)
        if self._printer.verbose:
            self._printer.say(
                closing_summary(analysis, has_tensorboard="tensorboard" in self._options["loggers"])
            )
        was_stopped = reader.state.ended is not None and reader.state.ended.reason in ("interrupted", "user")
        if was_stopped:
            self._printer.notify(
                f"Every result so far is in {reader.folder.path}. To continue, {self._resume_hint}."
            )
        judged = [trial for trial in analysis.trials if self._plan.searches or trial.role != "search"]
        if failures := failure_summary(judged, with_tracebacks=not self._printer.verbose):
            if self._options["raise_on_failed_trial"] and not was_stopped:
                raise TrialsFailedError(failures, analysis)
            self._printer.notify(failure_summary(judged, with_tracebacks=False))
        return analysis

    def _new_folder(self) -> ExperimentFolder:
        name = self._options["name"]
        folder = create_folder(self._options["storage_path"], name)
        if folder.name != name:
            self._printer.notify(
                f"The name {name!r} is in use, so this run is {folder.name!r}. "
                f"To continue a run instead, {self._resume_hint}."
            )
        return folder

    def _run_in(self, folder: ExperimentFolder, interrupts: Interrupts) -> JournalReader:
        plan, objects = self._plan, ObjectStore(folder.objects)
        if self._folder is not None:
            objects.prefer(plan.context.space.tree)
        reader = JournalReader(folder, objects.load)
        with ExitStack() as cleanup:
            lock = DriverLock(folder)
            cleanup.callback(lock.release)
            cleanup.push(lambda failure, *_: self._tidy(reader, has_failed=failure is not None))
            if not lock.is_enforced:
                self._printer.notify(
                    f"The file system at {folder.path} has no locks: take care to run it only once at a time."
                )
            audience = Audience(plan)
            past = replay(reader, plan, audience)
            journal = Journal(reader, objects)
            cleanup.callback(journal.close)
            if journal.torn_bytes:
                self._printer.notify(
                    "The journal's last record had been cut short by a crash, and was removed."
                )
            folder.clear_staging()
            os.makedirs(folder.stop_requests)
            if self._bundle is not None:
                self._bundle.write(folder.bundle)
            if self._packed_options is not None:
                write_options(folder, self._packed_options)
            TrialRunner(plan, reader, journal, audience, past, self._views(reader), interrupts).run(
                self._job(folder)
            )
        return reader

    def _tidy(self, reader: JournalReader, *, has_failed: bool) -> None:
        reader.folder.clear_staging()
        if has_failed and self._folder is None and not reader.state.trials:
            shutil.rmtree(
                reader.folder.path, ignore_errors=True
            )  # It is new and empty, and would take up the name.

    def _views(self, reader: JournalReader) -> list[View]:
        options, executor, notify = self._options, self._plan.executor, self._printer.notify
        may_draw = (
            not self._printer.prefix and not executor.shares_terminal and self._output_files() is not None
        )
        reporter = options["progress_reporter"] or ProgressReporter()
        views: list[View] = [TrialFiles(reader, options["loggers"], notify)] if executor.has_files else []
        if options["callbacks"]:
            views.append(Callbacks(options["callbacks"], reader.state, options["stop"], notify))
        if options["verbose"]:
            views.append(
                Progress(reader.state, self._printer, reporter, self._capacity.reason, may_draw=may_draw)
            )
        return views

    def _output_files(self) -> tuple[str, str] | None:
        wanted: bool | tuple[str, str] | None = self._options["log_to_file"]
        if wanted is None:
            return (OUTPUT_FILE, OUTPUT_FILE) if self._options["loggers"] else None
        return ("stdout", "stderr") if wanted is True else wanted or None

    def _job(self, folder: ExperimentFolder) -> Job:
        return Job(
            trainable=self._trainable,
            experiment_name=folder.name,
            experiment_path=folder.path,
            staging=folder.staging,
            bundle=folder.bundle,
            libraries=self._bundle.libraries if self._bundle else (),
            own_modules=self._bundle.own_modules if self._bundle else (),
            needs=None if callable(self._plan.resources) else self._plan.resources,
            reuse_workers=self._options["reuse_actors"],
            chdir_to_trial_dir=self._options["chdir_to_trial_dir"],
            output_files=self._output_files(),
            metrics=tuple(objective.metric for objective in self._plan.context.objectives),
            notify=self._printer.notify,
        )


class TrialsFailedError(TuneError):
    """The run is over and some trials failed. `analysis` has all that it found."""

    def __init__(self, message: str, analysis: ExperimentAnalysis | None = None) -> None:
        super().__init__(message)
        self.analysis = analysis
