"""One run from beginning to end: its checks, its folder, its loggers, and what it says when it is over."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from tune.analysis.experiment import ExperimentAnalysis
from tune.analysis.summary import closing_summary, failure_summary
from tune.core.errors import ConfigError, TuneError, about
from tune.core.events import RESUMABLE
from tune.core.logger import Logger
from tune.driver.interrupts import Interrupts
from tune.driver.notices import Notices
from tune.driver.opening import drive
from tune.driver.packing import Package
from tune.driver.resuming import Earlier
from tune.driver.starting import folder_to_resume, start_confirmation, start_search
from tune.driver.uploading import Uploading
from tune.driver.view_keeper import ViewKeeper
from tune.executors.base import Job
from tune.fingerprint.outputs import OutputWatch
from tune.loggers.callbacks import Callbacks
from tune.loggers.console import Printer, Progress
from tune.loggers.mlflow_runs import OwnRunStatuses, has_mlflow
from tune.loggers.trial_files import TrialFiles
from tune.shipping.stored import asking_git
from tune.spec.command_checks import check_before_running
from tune.spec.options import ExperimentSpec
from tune.storage.files import FULL_DISK_ERRORS, cannot_write
from tune.storage.folder import ExperimentFolder
from tune.storage.mirror.copies import folder_to_read
from tune.storage.mirror.link import link_of
from tune.views.experiment import ExperimentView
from tune.views.reporter import ProgressReporter
from tune.worker.restarts import refuse_restart


class TrialsFailedError(TuneError):
    """The run is over and some trials failed. `analysis` has all that it found."""

    def __init__(self, message: str, analysis: ExperimentAnalysis | None = None) -> None:
        super().__init__(message)
        self.analysis = analysis


class Launch:
    """Making one checks everything, and writes only what it brings from a bucket. `run` does the rest."""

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
        self._uploading = Uploading(spec, self._notify)
        if is_by_name := folder is None:
            with about("upload_dir" if "upload_dir" in spec.given else "storage_path"):
                self._uploading.bring_earlier_runs()
            folder = folder_to_resume(spec, self._notify, resume_hint)
        self._uploading.take_up(folder, is_by_name=is_by_name)
        with asking_git() if spec.executor.has_files else nullcontext(dict) as commit:
            earlier = Earlier(folder) if folder else None
            if earlier and only_confirm:
                self._start = start_confirmation(spec, earlier, self._notify)
            else:
                if not (earlier and is_stored and earlier.lacks_folder_of(spec.trainable)):
                    check_before_running(spec)
                self._start = start_search(
                    spec, earlier, self._notify, is_stored=is_stored, described=described, hint=on_change_hint
                )
            with about("trainable"):
                self._package = Package(self._start, commit)

    def run(self, interrupts: Interrupts) -> ExperimentAnalysis:
        """Returns when the run has ended. Raises TuneError if it could not go on, or if trials failed."""
        earlier = self._start.earlier
        try:
            view = drive(
                self._package.plan,
                self._spec.executor,
                earlier.folder if earlier else self._new_folder(),
                interrupts,
                self._notify,
                resumes=earlier.fingerprint if earlier else None,
                prepare=self._prepare,
                uploading=self._uploading,
            )
        except OSError as error:
            where = self._spec.storage_path
            is_there = str(error.filename).startswith(where) or where.startswith(str(error.filename))
            if is_there or error.errno in FULL_DISK_ERRORS:
                raise cannot_write(where, error) from None
            raise
        return self._close(view)

    def _new_folder(self) -> ExperimentFolder:
        name = self._spec.name
        folder = self._uploading.new_folder()
        if self._spec.resume and folder.name != name:
            self._notify(f"This run is the new experiment {folder.name!r}.")
        elif folder.name != name:
            self._notify(
                f"The name {name!r} is in use, so this run is {folder.name!r}. "
                f"To continue a run instead, {self._resume_hint}."
            )
        return folder

    def _prepare(self, keeper: ViewKeeper) -> tuple[Job, list[Logger]]:
        folder = keeper.view().reader.folder
        self._package.write(folder)
        plan = self._start.plan
        metrics = tuple(objective.metric for objective in plan.context.objectives)
        job = job_for(self._spec, folder, plan.resources, metrics, self._notify)
        return job, self._loggers(keeper)

    def _loggers(self, keeper: ViewKeeper) -> list[Logger]:
        """In the order in which they hear of an event: files first, so that a callback finds them written."""
        spec = self._spec
        reader = keeper.view().reader
        fingerprint = self._start.contents.fingerprint
        loggers: list[Logger] = []
        if spec.executor.has_files:
            # Callbacks and a mirror read the files at a trial's end, and an inline trial holds up the ticks.
            gathers = spec.executor.is_concurrent and not (spec.callbacks or link_of(reader.folder))
            loggers.append(TrialFiles(reader, spec.loggers, self._notify, gathers=gathers))
            if has_mlflow():
                loggers.append(OwnRunStatuses(self._notify))
        if fingerprint.named_files:
            loggers.append(OutputWatch(reader.folder, fingerprint.named_files, fingerprint.files_of_options))
        if spec.callbacks:
            loggers.append(Callbacks(spec.callbacks, reader.state, spec.stop, self._notify))
        if spec.verbose:
            may_draw = not (self._printer.prefix or spec.executor.shares_terminal) and bool(
                output_files(spec)
            )
            reporter = spec.progress_reporter or ProgressReporter()
            loggers.append(
                Progress(keeper.view, self._printer, reporter, self._start.capacity.reason, may_draw=may_draw)
            )
        return loggers

    def _close(self, view: ExperimentView) -> ExperimentAnalysis:
        """Prints the summary, says how to go on after a stop, and reports the trials that failed."""
        reader = view.reader
        folder_to_read(reader.folder.path)  # So that a checkpoint which only the mirror has is fetched.
        analysis = ExperimentAnalysis(ExperimentView(reader))  # A new view holds no curves.
        if self._spec.verbose:
            self._printer.say(closing_summary(view, has_tensorboard="tensorboard" in self._spec.loggers))
        was_stopped = reader.state.ended is not None and reader.state.ended.reason in RESUMABLE
        if was_stopped:
            path = reader.folder.path
            has_other_way = self._start.contents.packed_options and not self._start.contents.is_stored
            other_way = f" Or run: tune resume {shlex.quote(path)}" if has_other_way else ""
            self._printer.notify(
                f"Every result so far is in {path}. To continue, {self._resume_hint}.{other_way}"
            )
        own = (trial for trial in analysis.trials if trial.origin != "added")
        judged = [trial for trial in own if self._start.plan.searches or trial.role != "search"]
        incomplete = self._uploading.incomplete
        if failures := failure_summary(judged, with_tracebacks=not self._spec.verbose):
            if self._spec.raise_on_failed_trial and not was_stopped and not incomplete:
                raise TrialsFailedError(failures, analysis)
            self._printer.notify(failure_summary(judged, with_tracebacks=False))
        if incomplete and not was_stopped:
            incomplete.analysis = analysis
            raise incomplete
        if incomplete:
            self._printer.notify(str(incomplete))
        return analysis


def job_for(
    spec: ExperimentSpec,
    folder: ExperimentFolder,
    resources: Any,
    metrics: tuple[str, ...],
    notify: Callable[[str], None],
) -> Job:
    """For an executor whose bundle and staging are in this folder. `resources` are a plan's."""
    return Job(
        trainable=spec.trainable,
        experiment_name=folder.name,
        experiment_path=folder.path,
        staging=folder.staging,
        bundle=folder.bundle,
        needs=None if callable(resources) else resources,
        reuse_workers=spec.reuse_actors,
        chdir_to_trial_dir=spec.chdir_to_trial_dir,
        output_files=output_files(spec),
        metrics=metrics,
        notify=notify,
        check_claim=folder.check_claim,
    )


def output_files(spec: ExperimentSpec) -> tuple[str, str] | None:
    """As a `Job`'s."""
    if spec.log_to_file is None:
        return ("output.log", "output.log") if spec.loggers else None
    return ("stdout", "stderr") if spec.log_to_file is True else spec.log_to_file or None
