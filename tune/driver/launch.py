"""One run from beginning to end: checks, folder, lock, runner, closing words."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tune.analysis.experiment import ExperimentAnalysis
from tune.analysis.summary import closing_summary, failure_summary
from tune.core.errors import ConfigError, TuneError
from tune.core.view import View
from tune.driver.interrupts import Interrupts
from tune.driver.notices import Notices
from tune.driver.opening import drive
from tune.driver.planning import make_plan
from tune.driver.resuming import WANTS_NEW, Change, Earlier, forget_fingerprint, listed, write_fingerprint
from tune.executors.base import Job
from tune.fingerprint.outputs import OutputWatch
from tune.fingerprint.taking import source_digest, take
from tune.loggers.callbacks import Callbacks
from tune.loggers.console import Printer, Progress
from tune.loggers.mlflow_runs import OwnRunStatuses
from tune.loggers.trial_files import TrialFiles
from tune.runner.growth import impossible_changes
from tune.runner.plan import Plan
from tune.shipping.bundle import bundle, checked_trainable, stored_libraries
from tune.shipping.stored import environment, pack_options, write_options
from tune.spec.options import parse_options
from tune.storage.files import FULL_DISK_ERRORS, cannot_write
from tune.storage.folder import ExperimentFolder, create_folder, plain_folder_name
from tune.storage.reader import JournalReader, newest_run
from tune.views.overview import ProgressReporter
from tune.worker.process import refuse_restart
from tune.worker.wrappers import name_of

OUTPUT_FILE = "output.log"


def default_name(trainable: Any) -> str:
    """The name of an experiment that is given none."""
    return plain_folder_name(name_of(trainable).rpartition(":")[2].strip("<>")) or "experiment"


class Launch:
    """Making one checks everything and writes nothing. `run` does the rest."""

    def __init__(
        self,
        trainable: Any,
        given: Mapping[str, Any],
        *,
        prefix: str = "",
        resume_hint: str = "run it again with resume=True",
        on_change_hint: str = 'on_change="{}"',
        folder: ExperimentFolder | None = None,
        is_stored: bool = False,
        only_confirm: bool = False,
        described: Any = None,
    ) -> None:
        """A `prefix` marks its lines when several runs share the terminal. `folder` is one to resume.

        `is_stored` says that the trainable is the one in that folder, as it is with `only_confirm`.
        `described` is what an experiment file says of the trainable and the config.
        """
        refuse_restart()
        options = self._options = parse_options(given)
        self._trainable = checked_trainable(trainable)
        options["name"] = options["name"] or default_name(trainable)
        self._resume_hint = resume_hint
        self._printer = Printer(options["verbose"], prefix)
        self._notify = Notices(self._printer.notify)
        folder = folder or self._folder_to_resume()
        earlier = Earlier(folder) if folder else None
        in_processes, is_stored = options["executor"].sends_trainable, is_stored or only_confirm
        config, source = options["config"] or {}, None
        if earlier and is_stored:
            today = earlier.of_stored_trainable(self._trainable, config)
        else:
            today = take(self._trainable, config, in_processes=in_processes)
            source = source_digest(today.files, described)
            source = source and source + WANTS_NEW * (options["on_change"] == "new")
        stored = earlier.stored_for(today, config, source, in_processes=in_processes) if earlier else None
        packed = packed_with_stored = None
        if in_processes and not only_confirm:  # Now, before planning gives the scheduler its state.
            packed = pack_options(given, self._trainable)
            if stored:
                packed_with_stored = pack_options({**given, "config": stored.config}, self._trainable)
        plan, kept = self._planned(earlier, stored.config if stored else config), []
        if earlier and not only_confirm:
            changes = [] if stored else earlier.changes(today, self._trainable, plan.context.space.tree)
            if self._may_go_on(earlier, changes, plan, on_change_hint):
                kept = [change.text for change in changes if options["on_change"] == "keep"]
            else:
                earlier, stored, plan = None, None, self._planned(None, config)
        elif earlier and (edited := today.named_files.keys() & earlier.changed_parts(today, config)):
            files = listed([f"the {name}" for name in sorted(edited)])
            self._notify(
                f"These have changed since the search, and fresh runs read them as they are now:\n{files}"
            )
        if earlier and stored:
            is_given = str(earlier.last and earlier.last.source_digest).endswith(WANTS_NEW)
            way = "under another name" if is_given else f"with {on_change_hint.format('new')}"
            self._notify(f"{stored.notice}\nTo start anew on today's data instead, run it {way}.")
            today, is_stored = replace(today, parts=earlier.fingerprint), stored.needs_bundle
        self._packed_options = packed_with_stored if stored else packed
        self._earlier, self._today = earlier, today
        is_sent = in_processes and not is_stored
        self._bundle = bundle(self._trainable, plan.context.space, today) if is_sent else None
        parts = today.carried_on(earlier.fingerprint, earlier.outputs) if earlier else today.parts
        if only_confirm and not parts and earlier and earlier.last:
            # Stored without a fingerprint. Fresh runs that it has may be of other code.
            parts = {"trainable stored at": str(earlier.last.time)}
        self._plan = replace(
            plan,
            searches=not only_confirm,
            environment=self._versions(),
            source_digest=source,
            fingerprint=parts,
            kept_changes=kept,
        )

    def _folder_to_resume(self) -> ExperimentFolder | None:
        options = self._options
        if not options["resume"] and options["on_change"] == "refuse":
            return None
        folder = newest_run(options["storage_path"], options["name"])
        if options["resume"]:
            return folder
        if folder and options["on_change"] == "keep":
            raise ConfigError(
                f"on_change keeps the scores of a run that is resumed, and this one would start anew beside "
                f"{folder.path}. To continue that, {self._resume_hint}. Otherwise leave on_change out."
            )
        self._notify("on_change has no effect without resume: this is a new experiment.")
        return None

    def _planned(self, earlier: Earlier | None, config: dict[str, Any]) -> Plan:
        options, past_runs = {**self._options, "config": config}, earlier.runs if earlier else []
        if (seed := options["seed"]) is None:
            seed = past_runs[-1].seed if past_runs else secrets.randbelow(10**6)
        plan, self._capacity = make_plan(self._trainable, options, seed, self._notify, past_runs)
        return plan

    def _may_go_on(self, earlier: Earlier, changes: list[Change], plan: Plan, hint: str) -> bool:
        """False if the run is to be a new experiment. Raises ConfigError if it may be neither."""
        on_change, notify = self._options["on_change"], self._notify
        impossible = impossible_changes(earlier.last, plan) if earlier.last else []
        if not changes and not impossible:
            return True
        if not earlier.has_finished_score:
            if changes and earlier.has_results:
                notify(f"No trial has finished with a score, so the run goes on, though:\n{listed(changes)}")
            return True
        if on_change == "new":
            notify(f"This is not what {earlier.folder.name!r} ran:\n{listed([*impossible, *changes])}")
            return False
        if impossible or on_change == "refuse":
            raise earlier.refusal(changes, impossible, hint)
        notify(f"The scores so far are kept, and compared with new ones, though:\n{listed(changes)}")
        return True

    def _versions(self) -> dict[str, str]:
        if not self._options["executor"].has_files:
            return {}
        if self._bundle is None and self._earlier and self._options["executor"].sends_trainable:
            return environment(stored_libraries(self._earlier.folder.bundle))
        return environment(self._bundle.libraries if self._bundle else ())

    def run(self, interrupts: Interrupts) -> ExperimentAnalysis:
        try:
            reader = self._run_in(self._earlier.folder if self._earlier else self._new_folder(), interrupts)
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
            self._notify(f"Every result so far is in {reader.folder.path}. To continue, {self._resume_hint}.")
        judged = [trial for trial in analysis.trials if self._plan.searches or trial.role != "search"]
        if failures := failure_summary(judged, with_tracebacks=not self._printer.verbose):
            if self._options["raise_on_failed_trial"] and not was_stopped:
                raise TrialsFailedError(failures, analysis)
            self._notify(failure_summary(judged, with_tracebacks=False))
        return analysis

    def _new_folder(self) -> ExperimentFolder:
        name = self._options["name"]
        folder = create_folder(self._options["storage_path"], name)
        if self._options["resume"] and folder.name != name:
            self._notify(f"This run is the new experiment {folder.name!r}.")
        elif folder.name != name:
            self._notify(
                f"The name {name!r} is in use, so this run is {folder.name!r}. "
                f"To continue a run instead, {self._resume_hint}."
            )
        return folder

    def _run_in(self, folder: ExperimentFolder, interrupts: Interrupts) -> JournalReader:
        return drive(
            self._plan,
            self._options["executor"],
            folder,
            interrupts,
            self._notify,
            resumes=self._earlier.fingerprint if self._earlier else None,
            prepare=self._prepare,
        )

    def _prepare(self, reader: JournalReader) -> tuple[Job, list[View]]:
        self._store(reader.folder)
        return self._job(reader.folder), self._views(reader)

    def _store(self, folder: ExperimentFolder) -> None:
        if self._bundle is not None:
            forget_fingerprint(folder)  # After a crash in between, none is better than a wrong one.
            self._bundle.write(folder.bundle, folder.staging)
        if self._packed_options is not None:
            write_options(folder, self._packed_options)
            write_fingerprint(folder, self._plan.fingerprint)

    def _views(self, reader: JournalReader) -> list[View]:
        options, executor, notify = self._options, self._options["executor"], self._notify
        may_draw = (
            not self._printer.prefix and not executor.shares_terminal and self._output_files() is not None
        )
        reporter = options["progress_reporter"] or ProgressReporter()
        views: list[View] = (
            [TrialFiles(reader, options["loggers"], notify), OwnRunStatuses(notify)]
            if executor.has_files
            else []
        )
        if self._today.named_files:
            views.append(OutputWatch(reader.folder, self._today.named_files, self._today.files_of_options))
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
            needs=None if callable(self._plan.resources) else self._plan.resources,
            reuse_workers=self._options["reuse_actors"],
            chdir_to_trial_dir=self._options["chdir_to_trial_dir"],
            output_files=self._output_files(),
            metrics=tuple(objective.metric for objective in self._plan.context.objectives),
            notify=self._notify,
            check_claim=folder.check_claim,
        )


class TrialsFailedError(TuneError):
    """The run is over and some trials failed. `analysis` has all that it found."""

    def __init__(self, message: str, analysis: ExperimentAnalysis | None = None) -> None:
        super().__init__(message)
        self.analysis = analysis
