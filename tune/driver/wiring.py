"""What a run hands to its executor, and the loggers that follow it."""

from __future__ import annotations

from tune.core.logger import Logger
from tune.driver.notices import Notices
from tune.driver.starting import Start
from tune.executors.base import Job
from tune.fingerprint.outputs import OutputWatch
from tune.loggers.callbacks import Callbacks
from tune.loggers.console import Printer, Progress
from tune.loggers.mlflow_runs import OwnRunStatuses
from tune.loggers.trial_files import TrialFiles
from tune.runner.plan import Plan
from tune.spec.options import ExperimentSpec
from tune.storage.folder import ExperimentFolder
from tune.storage.reader import JournalReader
from tune.views.overview import ProgressReporter


def job_for(spec: ExperimentSpec, plan: Plan, folder: ExperimentFolder, notify: Notices) -> Job:
    """What the executor needs to run trials in this folder."""
    return Job(
        trainable=spec.trainable,
        experiment_name=folder.name,
        experiment_path=folder.path,
        staging=folder.staging,
        bundle=folder.bundle,
        needs=None if callable(plan.resources) else plan.resources,
        reuse_workers=spec.reuse_actors,
        chdir_to_trial_dir=spec.chdir_to_trial_dir,
        output_files=_output_files(spec),
        metrics=tuple(objective.metric for objective in plan.context.objectives),
        notify=notify,
        check_claim=folder.check_claim,
    )


def loggers_for(start: Start, reader: JournalReader, printer: Printer, notify: Notices) -> list[Logger]:
    """In the order in which they hear of an event: files first, so that a callback finds them written."""
    spec = start.contents.spec
    fingerprint = start.contents.fingerprint
    loggers: list[Logger] = []
    if spec.executor.has_files:
        loggers += [TrialFiles(reader, spec.loggers, notify), OwnRunStatuses(notify)]
    if fingerprint.named_files:
        loggers.append(OutputWatch(reader.folder, fingerprint.named_files, fingerprint.files_of_options))
    if spec.callbacks:
        loggers.append(Callbacks(spec.callbacks, reader.state, spec.stop, notify))
    if spec.verbose:
        may_draw = not printer.prefix and not spec.executor.shares_terminal and bool(_output_files(spec))
        reporter = spec.progress_reporter or ProgressReporter()
        loggers.append(Progress(reader, printer, reporter, start.capacity.reason, may_draw=may_draw))
    return loggers


def _output_files(spec: ExperimentSpec) -> tuple[str, str] | None:
    if spec.log_to_file is None:
        return ("output.log", "output.log") if spec.loggers else None
    return ("stdout", "stderr") if spec.log_to_file is True else spec.log_to_file or None
