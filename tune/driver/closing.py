"""What a run says when it has ended."""

from __future__ import annotations

from tune.analysis.experiment import ExperimentAnalysis
from tune.analysis.summary import closing_summary, failure_summary
from tune.core.errors import TuneError
from tune.loggers.console import Printer
from tune.runner.plan import Plan
from tune.spec.options import ExperimentSpec
from tune.storage.reader import JournalReader
from tune.views.experiment import ExperimentView


class TrialsFailedError(TuneError):
    """The run is over and some trials failed. `analysis` has all that it found."""

    def __init__(self, message: str, analysis: ExperimentAnalysis | None = None) -> None:
        super().__init__(message)
        self.analysis = analysis


def close(
    spec: ExperimentSpec, plan: Plan, reader: JournalReader, printer: Printer, resume_hint: str
) -> ExperimentAnalysis:
    """Prints the summary, says how to go on after a stop, and reports the trials that failed."""
    analysis = ExperimentAnalysis(ExperimentView(reader))
    if printer.verbose:
        printer.say(closing_summary(analysis.view, has_tensorboard="tensorboard" in spec.loggers))
    was_stopped = reader.state.ended is not None and reader.state.ended.reason in ("interrupted", "user")
    if was_stopped:
        printer.notify(f"Every result so far is in {reader.folder.path}. To continue, {resume_hint}.")
    judged = [trial for trial in analysis.trials if plan.searches or trial.role != "search"]
    if failures := failure_summary(judged, with_tracebacks=not printer.verbose):
        if spec.raise_on_failed_trial and not was_stopped:
            raise TrialsFailedError(failures, analysis)
        printer.notify(failure_summary(judged, with_tracebacks=False))
    return analysis
