"""The one way that anything changes: an event goes to the journal, then to everyone who follows it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tune.core import events as ev
from tune.core.retention import replaced_checkpoints
from tune.core.trial import CUT_SHORT, StopReason, Trial
from tune.core.view import View
from tune.executors.base import Executor
from tune.runner.plan import Plan
from tune.runner.suggestions import Suggestions
from tune.storage.checkpoints import CheckpointFiles, NoCheckpointFiles
from tune.storage.claims import ClaimLostError
from tune.storage.journal import Journal
from tune.storage.reader import JournalReader


class Audience:
    """Tells the scheduler and the searcher of events, past and present."""

    def __init__(self, plan: Plan) -> None:
        self._scheduler = plan.scheduler
        self.suggestions = Suggestions(plan.searcher)
        self._cut_short: dict[str, StopReason] = {}

    def tell(self, event: ev.Event, trial: Trial | None, *, is_past: bool = False) -> None:
        if trial is not None and trial.role != "search":
            return
        # A trial that the run's end cut short is taken up by a resume, so to the scheduler it never ended.
        reason = None
        if isinstance(event, ev.TrialEnded) and event.reason in CUT_SHORT:
            reason = self._cut_short[event.trial_id] = event.reason
        elif isinstance(event, ev.TrialReopened):
            reason = self._cut_short.pop(event.trial_id, None)
        if reason is None:
            self._scheduler.observe(event, trial)
        if reason in (None, StopReason.NOT_PROMOTED) or (isinstance(event, ev.TrialEnded) and not is_past):
            self.suggestions.observe(event, trial)


class Ledger:
    def __init__(
        self,
        plan: Plan,
        executor: Executor,
        reader: JournalReader,
        journal: Journal,
        audience: Audience,
        views: Sequence[View],
    ) -> None:
        self.plan, self.state, self.folder = plan, reader.state, reader.folder
        self.executor = executor
        self.now, self.notify = executor.now, plan.context.notify
        self.files = (CheckpointFiles if executor.has_files else NoCheckpointFiles)(reader.folder)
        self._journal, self._audience, self._views = journal, audience, views
        self._doomed: list[tuple[str, str]] = []
        """Deleted checkpoints whose files a view still needs, each with its trial's id."""

    def record_run(self, event: ev.Event) -> None:
        self._record(event)

    def record(self, event: ev.TrialEvent) -> Trial:
        trial = self._record(event)
        assert trial is not None
        return trial

    def _record(self, event: ev.Event) -> Trial | None:
        trial = self._journal.append(event)
        self._audience.tell(event, trial)
        for view in self._views:
            try:
                view.observe(event, trial)
            except Exception as error:
                self._note_fault(view, error)
        return trial

    def each_view(self, call: Callable[[View], None]) -> None:
        for view in self._views:
            try:
                call(view)
            except Exception as error:
                self._note_fault(view, error)
        self._delete_doomed()

    def close_views(self) -> None:
        """After a lost claim, what they have not written yet stays unwritten."""
        try:
            self.folder.check_claim()
        except (ClaimLostError, OSError):
            self.each_view(lambda view: view.abandon())
            raise
        self.each_view(lambda view: view.close())

    def _note_fault(self, view: View, error: Exception) -> None:
        if isinstance(error, ClaimLostError):
            raise error
        self.notify(f"{type(view).__name__} failed with {type(error).__name__}: {error}. The run goes on.")

    def end(self, trial: Trial, reason: StopReason, error: str | None = None) -> None:
        ended = ev.TrialEnded(self.now(), trial.trial_id, reason, error, trial.progress.results)
        self.trim_checkpoints(self.record(ended))

    def trim_checkpoints(self, trial: Trial) -> None:
        """Deletes those that are replaced or surplus. An earlier finish keeps its own while it stands."""
        state, retention = self.state, self.plan.retention
        unwanted = replaced_checkpoints(trial, state.superseded_checkpoints(trial.trial_id))
        if retention is not None:
            unwanted += retention.surplus(trial, state.checkpoints(trial.trial_id), state.objectives)
        needed_up_to = trial.earlier.attempt if trial.earlier else -1
        self.delete_checkpoints(trial, [point.path for point in unwanted if point.attempt > needed_up_to])

    def delete_checkpoints(self, trial: Trial, paths: Sequence[str]) -> None:
        for path in paths:
            self.record(ev.CheckpointDeleted(self.now(), trial.trial_id, path))
        if paths and self.executor.has_files:
            self._journal.sync()  # Or a power cut could leave a journal that needs what is gone.
        self._doomed += [(trial.trial_id, path) for path in paths]
        self._delete_doomed()

    def _delete_doomed(self) -> None:
        doomed, self._doomed = self._doomed, []
        for trial_id, path in doomed:
            if any(view.needs(path) for view in self._views):
                self._doomed.append((trial_id, path))
            elif not self.state.has_checkpoint(trial_id, path):  # Not saved anew.
                self.files.delete(path)
