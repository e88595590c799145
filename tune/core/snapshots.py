"""What an event makes of one trial's snapshot, where that needs nothing else of the experiment."""

from __future__ import annotations

from msgspec.structs import replace

from tune.core import events as ev
from tune.core.result import ITERATION, Result
from tune.core.trial import STOPPED_EARLY, Decision, Progress, Status, StopReason, Trial


def full_result(trial: Trial, event: ev.Reported) -> Result:
    """What was reported, with the added fields. `trial` is the snapshot from before the event."""
    start = trial.started_from
    seconds = trial.progress.seconds + event.seconds
    iteration = trial.progress.iteration + 1 + event.skipped
    hostname, pid = event.worker or (trial.hostname, trial.pid)
    reported = event.metrics
    result = {
        **reported,
        # A trainable that counts its own steps or time is believed.
        ITERATION: reported.get(ITERATION, iteration),
        "time_this_iter_s": reported.get("time_this_iter_s", event.seconds),
        "time_total_s": reported.get("time_total_s", seconds),
        "timestamp": event.time,
        "time_since_restore": seconds - start.seconds,
        "iterations_since_restore": iteration - start.iteration,
        "done": event.decision is Decision.STOP,
        "trial_id": trial.trial_id,
        "hostname": hostname,
        "pid": pid,
        "config": trial.config,
    }
    return Result(result)


def with_new_status(trial: Trial, event: ev.TrialEvent) -> Trial:
    """The trial after an event that starts, pauses, interrupts, ends or reopens it."""
    match event:
        case ev.TrialStarted():
            return replace(
                trial,
                status=Status.RUNNING,
                attempt=event.attempt,
                config=trial.config if event.config is None else event.config,
                resources=event.resources or trial.resources,
                lease=event.lease,
                active_at=event.time,
                started_from=trial.progress,
                decision=Decision.CONTINUE,
                stop_reason=None,
                stop_explanation=None,
            )
        case ev.TrialPaused():
            return replace(trial, status=Status.PAUSED)
        case ev.TrialInterrupted():
            return replace(trial, status=Status.PENDING, failures=trial.failures + (event.cause == "failure"))
        case ev.TrialEnded(reason=StopReason.ERROR):
            return replace(
                trial, status=Status.ERROR, stop_reason=event.reason, stop_explanation=None, error=event.error
            )
        case ev.TrialEnded():
            explanation = event.explanation or trial.stop_explanation
            return replace(
                trial,
                status=Status.TERMINATED,
                stop_reason=event.reason,
                stop_explanation=explanation if event.reason in STOPPED_EARLY else None,
                progress=_done(trial),
            )
        case ev.TrialReopened():
            # A decision to stop stands if the trial only failed afterwards, and not if its limit was raised.
            decision = trial.decision if trial.status is Status.ERROR else Decision.CONTINUE
            return replace(
                trial,
                status=event.status,
                decision=decision,
                stop_reason=None,
                stop_explanation=None,
                error=None,
                failures=0,
            )
    raise TypeError(f"Not an event of a trial: {event!r}")


def _done(trial: Trial) -> Progress:
    """A function's last result is known to be its last only once it has returned."""
    progress = trial.progress
    if not progress.last or progress.last["done"]:
        return progress
    last = Result(progress.last, done=True)
    return replace(progress, last=last, scored=last if progress.scored is progress.last else progress.scored)
