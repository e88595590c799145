"""The lines that a run closes with."""

from __future__ import annotations

import shlex
import warnings
from collections import Counter

from tune.analysis.experiment import ExperimentAnalysis
from tune.core.result import ITERATION
from tune.core.trial import FULLY_TRAINED, Status, StopReason, Trial
from tune.loggers.text import counted, duration, error_kind, pairs, printable, short, users_frames
from tune.space.values import flatten

_WHY_IT_ENDED = {
    "finished": "Finished",
    "time_budget": "The time budget ended the run",
    "stop_all": "The stopper ended the run",
    "fail_fast": "A failure ended the run (fail_fast)",
    "interrupted": "Interrupted",
    "user": "Stopped on request",
}
_MOST_CAUSES = 5
_MOST_PARAMETERS = 60


def closing_summary(analysis: ExperimentAnalysis, *, has_tensorboard: bool) -> str:
    lines = [_tally(analysis), *_winner(analysis)]
    if has_tensorboard:
        lines.append(f"Curves: tensorboard --logdir {shlex.quote(analysis.experiment_path)}")
    return "\n".join(lines)


def _tally(analysis: ExperimentAnalysis) -> str:
    state = analysis._state
    assert state.run is not None and state.ended is not None
    kinds = Counter(map(_kind_of_ending, state.trials))
    parts = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
    took = duration(state.ended.time - state.run.time)
    return f"{_WHY_IT_ENDED[state.ended.reason]} after {took}: {counted(len(state.trials), 'trial')}" + (
        f" ({parts})." if parts else "."
    )


def _kind_of_ending(trial: Trial) -> str:
    if not trial.is_finished:
        return "unfinished"
    if trial.stop_reason in FULLY_TRAINED:
        return "trained in full"
    names = {StopReason.ERROR: "failed", StopReason.TIMEOUT: "timed out"}
    return names.get(trial.stop_reason or StopReason.SCHEDULER, "stopped early")


def _winner(analysis: ExperimentAnalysis) -> list[str]:
    if analysis.default_metric is None or not any(trial.progress.scored for trial in analysis.trials):
        return []
    with warnings.catch_warnings(record=True, action="always") as remarks:
        trial = analysis.best_trial
    if trial is None:
        return [str(remark.message) for remark in remarks or ()]
    result = trial.progress.scored
    score = pairs({analysis.default_metric: result[analysis.default_metric]})
    lines = [f"Best trial: {short(trial.name)}, with {score} at step {short(result[ITERATION])}. Its config:"]
    config = list(flatten(trial.config).items())
    # Floats in full, so that the config can be copied from here.
    lines += [
        f"  {printable(key)}: {value if type(value) is float else short(value, 100)}"
        for key, value in config[:_MOST_PARAMETERS]
    ]
    if len(config) > _MOST_PARAMETERS:
        lines.append(f"  and {len(config) - _MOST_PARAMETERS} more")
    if not config:
        lines[0] = lines[0].removesuffix(" Its config:")
    if analysis._own_checkpoints(trial):
        with warnings.catch_warnings(action="ignore"):
            checkpoint = analysis.best_checkpoint
        assert checkpoint is not None
        step = checkpoint.metrics[ITERATION]
        lines.append(
            f"Checkpoint{'' if step == result[ITERATION] else f' (of step {step})'}: {checkpoint.path}"
        )
    return lines


def failures_by_cause(trials: list[Trial]) -> list[list[Trial]]:
    """The failed trials in groups, the largest first."""
    groups: dict[str, list[Trial]] = {}
    for trial in trials:
        if trial.status is Status.ERROR:
            groups.setdefault(error_kind(trial.error or ""), []).append(trial)
    return sorted(groups.values(), key=len, reverse=True)


def failure_summary(trials: list[Trial], *, with_tracebacks: bool) -> str:
    """Empty if none failed."""
    groups = failures_by_cause(trials)
    lines = [f"{sum(map(len, groups)):,} of {counted(len(trials), 'trial')} failed."] if groups else []
    for first, *others in groups[:_MOST_CAUSES]:
        error = users_frames(first.error or "")
        who = first.trial_id + (f" and {len(others):,} more" if others else "")
        lines.append(f"{who} ({first.path}/error.txt):")
        lines.append(error if with_tracebacks else f"  {_headline(error)}")
    if len(groups) > _MOST_CAUSES:
        lines.append(f"And {counted(len(groups) - _MOST_CAUSES, 'other cause')}.")
    return "\n".join(lines)


def _headline(error: str) -> str:
    """The exception's own line, or else the last."""
    lines = error.splitlines() or [""]
    frames = [index for index, line in enumerate(lines) if line.startswith('  File "')]
    after = [line for line in lines[frames[-1] :] if not line.startswith(" ")] if frames else []
    return (after or lines[-1:])[0][:400]
