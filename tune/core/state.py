"""An experiment's state: the fold of its events. It holds no result histories, so it stays small."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from tune.core import events as ev
from tune.core.ranking import Objective
from tune.core.result import ITERATION, Result
from tune.core.trial import Decision, Progress, SavedPoint, Status, StopReason, Trial

_START = Progress()


def trial_id_for(number: int) -> str:
    return f"trial_{number:05d}"


def number_of(trial_id: str) -> int:
    digits = trial_id.rpartition("_")[2]
    return int(digits) if digits.isdecimal() else 0


def full_result(trial: Trial, event: ev.Reported) -> Result:
    """What was reported, with the added fields. `trial` is the snapshot from before the event."""
    progress, start = trial.progress, trial.started_from
    seconds, iteration = progress.seconds + event.seconds, progress.iteration + 1 + event.skipped
    hostname, pid = event.worker or (trial.hostname, trial.pid)
    result = Result(event.metrics)
    # A trainable that counts its own steps or time is believed.
    result.setdefault(ITERATION, iteration)
    result.setdefault("time_this_iter_s", event.seconds)
    result.setdefault("time_total_s", seconds)
    result.update(
        timestamp=event.time,
        time_since_restore=seconds - start.seconds,
        iterations_since_restore=iteration - start.iteration,
        done=event.decision is Decision.STOP,
        trial_id=trial.trial_id,
        hostname=hostname,
        pid=pid,
        config=trial.config,
    )
    return result


class ExperimentState:
    def __init__(self, path: str = "", objectives: Sequence[Objective] = ()) -> None:
        self.path = path
        self.objectives = list(objectives)
        self.trials: list[Trial] = []
        self.counts: Counter[Status] = Counter()
        self.run: ev.RunStarted | None = None
        """The latest driver's settings."""
        self.ended: ev.RunEnded | None = None
        self.search_ended = False
        self.latest_time = 0.0
        self.carried_s = 0.0
        """How long the interrupted runs just before this one took, which counts against a time budget."""
        self._numbers: dict[str, int] = {}
        self._checkpoints: dict[str, dict[str, SavedPoint]] = {}

    def __getitem__(self, trial_id: str) -> Trial:
        return self.trials[self._numbers[trial_id]]

    def __contains__(self, trial_id: str) -> bool:
        return trial_id in self._numbers

    def checkpoints(self, trial_id: str) -> list[SavedPoint]:
        """The trial's kept checkpoints, oldest first."""
        return list(self._checkpoints.get(trial_id, {}).values())

    def apply(self, event: ev.Event) -> Trial | None:
        """Returns the event's trial, as it is afterwards."""
        previous_time, self.latest_time = self.latest_time, event.time
        if isinstance(event, ev.TrialCreated):
            return self._create(event)
        if isinstance(event, ev.TrialEvent):
            number = self._numbers[event.trial_id]
            before = self.trials[number]
            after = self.trials[number] = self._advance(before, event)
            if after.status is not before.status:
                self.counts[before.status] -= 1
                self.counts[after.status] += 1
            return after
        if isinstance(event, ev.RunStarted):
            if self.run is not None and not self.run.only_confirms:
                was_cut = self.ended is None or self.ended.reason in ("interrupted", "user", "fail_fast")
                self.carried_s = self.carried_s + previous_time - self.run.time if was_cut else 0.0
            self.run, self.objectives, self.ended, self.search_ended = event, event.objectives, None, False
        elif isinstance(event, ev.SearchEnded):
            self.search_ended = True
        elif isinstance(event, ev.RunEnded):
            self.ended = event
        return None

    def _create(self, event: ev.TrialCreated) -> Trial:
        trial = new_trial(event, self.path)
        self._numbers[trial.trial_id] = len(self.trials)
        self.trials.append(trial)
        self.counts[trial.status] += 1
        return trial

    def _advance(self, trial: Trial, event: ev.TrialEvent) -> Trial:
        match event:
            case ev.Reported():
                return self._report(trial, event)
            case ev.CheckpointSaved():
                return self._save(
                    trial,
                    SavedPoint(
                        event.checkpoint, trial.progress, trial.last_result, stop_reason=trial.stop_reason
                    ),
                )
            case ev.CheckpointDeleted():
                kept = self._checkpoints[trial.trial_id]
                del kept[event.checkpoint]
                return replace(trial, saved=next(reversed(kept.values()), None))
            case ev.TrialCloned():
                progress = replace(trial.progress, iteration=event.iteration, seconds=event.seconds)
                point = SavedPoint(event.checkpoint, progress, Result(event.metrics), borrowed=True)
                return self._save(replace(trial, config=event.config, progress=progress), point)
            case ev.TrialRewound():
                progress = trial.saved.progress if event.kept and trial.saved else _START
                return replace(trial, progress=progress, started_from=progress, decision=Decision.CONTINUE)
        return _with_new_status(trial, event)

    def _report(self, trial: Trial, event: ev.Reported) -> Trial:
        result, before = full_result(trial, event), trial.progress
        has_metric = not self.objectives or self.objectives[0].value(result) is not None
        scored = result if has_metric else before.scored
        progress = Progress(
            event.index + 1,
            before.iteration + 1 + event.skipped,
            before.seconds + event.seconds,
            result,
            scored,
        )
        trial = replace(trial, progress=progress, decision=event.decision, stop_reason=event.stop_reason)
        if event.worker:
            trial = replace(trial, hostname=event.worker[0], pid=event.worker[1])
        return (
            self._save(trial, SavedPoint(event.checkpoint, progress, result, stop_reason=event.stop_reason))
            if event.checkpoint
            else trial
        )

    def _save(self, trial: Trial, point: SavedPoint) -> Trial:
        self._checkpoints.setdefault(trial.trial_id, {})[point.path] = point
        return replace(trial, saved=point)


def inconsistency(state: ExperimentState, event: ev.Event) -> str | None:
    """Why the event cannot come next, which shows that records before it are missing or doubled."""
    if not isinstance(event, ev.TrialEvent):
        return None
    if isinstance(event, ev.TrialCreated):
        expected = trial_id_for(len(state.trials))
        return None if event.trial_id == expected else f"it creates {event.trial_id} where {expected} is due"
    if event.trial_id not in state:
        return f"{event.trial_id} was never created"
    trial = state[event.trial_id]
    if isinstance(event, ev.Reported) and event.index != trial.progress.results:
        return f"it has result {event.index} of {event.trial_id} where result {trial.progress.results} is due"
    if isinstance(event, ev.TrialRewound) and event.kept not in (
        0,
        trial.saved and trial.saved.progress.results,
    ):
        return f"{event.trial_id} goes back to a checkpoint that was never saved"
    if isinstance(event, ev.CheckpointDeleted):
        known = any(point.path == event.checkpoint for point in state.checkpoints(event.trial_id))
        return None if known else f"it deletes {event.checkpoint}, which was never saved"
    return None


def new_trial(event: ev.TrialCreated, experiment_path: str) -> Trial:
    return Trial(
        trial_id=event.trial_id,
        number=number_of(event.trial_id),
        name=event.name or event.trial_id,
        config=event.config,
        seed=event.seed,
        resources=event.resources,
        config_id=event.config_id,
        replicate=event.replicate,
        role=event.role,
        experiment_path=experiment_path,
        folder=event.folder or event.trial_id,
        progress=_START,
        started_from=_START,
    )


def _with_new_status(trial: Trial, event: ev.TrialEvent) -> Trial:
    match event:
        case ev.TrialStarted():
            return replace(
                trial,
                status=Status.RUNNING,
                attempt=event.attempt,
                config=trial.config if event.config is None else event.config,
                resources=event.resources or trial.resources,
                started_from=trial.progress,
                decision=Decision.CONTINUE,
                stop_reason=None,
            )
        case ev.TrialPaused():
            return replace(trial, status=Status.PAUSED)
        case ev.TrialInterrupted():
            return replace(trial, status=Status.PENDING, failures=trial.failures + (event.cause == "failure"))
        case ev.TrialEnded(reason=StopReason.ERROR):
            return replace(trial, status=Status.ERROR, stop_reason=event.reason, error=event.error)
        case ev.TrialEnded():
            return replace(trial, status=Status.TERMINATED, stop_reason=event.reason, progress=_done(trial))
        case ev.TrialReopened():
            # A decision to stop stands if the trial only failed afterwards, and not if its limit was raised.
            decision = trial.decision if trial.status is Status.ERROR else Decision.CONTINUE
            return replace(
                trial, status=event.status, decision=decision, stop_reason=None, error=None, failures=0
            )
    raise TypeError(f"Not an event of a trial: {event!r}")


def _done(trial: Trial) -> Progress:
    """A function's last result is known to be its last only once it has returned."""
    progress = trial.progress
    if not progress.last or progress.last["done"]:
        return progress
    last = Result(progress.last, done=True)
    return replace(progress, last=last, scored=last if progress.scored is progress.last else progress.scored)
