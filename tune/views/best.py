"""Which checkpoint goes with the best trial, and why there may be neither."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable

from tune.core.checkpoint import Checkpoint, fetcher_of
from tune.core.errors import did_you_mean
from tune.core.ranking import Objective
from tune.core.result import ITERATION, reported_values, updated
from tune.core.standings import Leaderboard
from tune.core.state import ExperimentState
from tune.core.trial import SavedPoint, Status, Trial


def why_no_winner(board: Leaderboard, state: ExperimentState) -> str:
    """For a board without one."""
    others = board.standings()
    if state.run is not None and any(entry.scored for entry in others):
        return f"No trial meets the constraints: {', '.join(map(str, state.run.constraints))}."
    trials = [trial for entry in others for trial in entry.trials]
    scored = [trial for trial in trials if board.objective.value(trial.progress.scored) is not None]
    if any(trial.status is Status.ERROR for trial in scored):
        fates = "failed" if all(trial.status is Status.ERROR for trial in scored) else "failed or diverged"
        return f"There is no best trial: every one that reported {board.objective.metric!r} {fates}."
    diverged = " All that reported it ended on NaN or infinity." if scored else ""
    return no_number_for(board.objective.metric, trials) + diverged


def no_number_for(metric: str, trials: Iterable[Trial]) -> str:
    """A sentence, with the nearest name that the trials did report."""
    keys = {key for trial in trials for key in reported_values(trial.progress.latest)}
    return f"No trial has a number for {metric!r}." + ("" if metric in keys else did_you_mean(metric, keys))


def own_checkpoints(state: ExperimentState, trial: Trial) -> list[SavedPoint]:
    """Oldest first, without those taken from a donor."""
    return [point for point in state.checkpoints_of(trial) if not point.borrowed]


def nearest_checkpoint(state: ExperimentState, trial: Trial) -> SavedPoint | None:
    """That of the trial's score, if it is kept. A clone may pass a step twice, so time breaks ties."""
    return min(
        reversed(own_checkpoints(state, trial)),
        key=lambda point: [
            _gap(point.metrics[key], trial.progress.scored[key]) for key in (ITERATION, "timestamp")
        ],
        default=None,
    )


def _gap(first: object, second: object) -> float:
    """A trainable may count its steps in its own way, and not even with numbers."""
    return abs(first - second) if isinstance(first, int | float) and isinstance(second, int | float) else 0


def best_scored_checkpoint(state: ExperimentState, trial: Trial, objective: Objective) -> SavedPoint | None:
    """Of the trial's that have a score and meet the constraints. Of equals, the latest."""
    constraints = state.run.constraints if state.run else []

    def is_feasible(point: SavedPoint) -> bool:
        """A constraint's metric may be reported only later."""
        values = updated(trial.progress.latest, point.progress.latest) if constraints else {}
        return not any(bound.violation(values) for bound in constraints)

    points = reversed(own_checkpoints(state, trial))
    eligible = (point for point in points if objective.loss(point.metrics) < math.inf and is_feasible(point))
    return min(eligible, key=lambda point: objective.loss(point.metrics), default=None)


def why_gone(state: ExperimentState, point: SavedPoint) -> str | None:
    """Words for a checkpoint that the journal has and the disk does not. None if it is there."""
    path = os.path.join(state.path, point.path)
    has_files = state.run is None or state.run.has_files
    if not has_files or os.path.isdir(path) or fetcher_of(path):
        return None
    return f"The checkpoint {path} is gone: it was deleted or moved since it was saved."


def where_it_is(state: ExperimentState, point: SavedPoint) -> str:
    """The path of a checkpoint that is not gone, to show."""
    path = os.path.join(state.path, point.path)
    is_absent = fetcher_of(path) and not os.path.isdir(path)
    return f"{path} (not here yet: its Checkpoint object fetches it)" if is_absent else path


def on_disk(state: ExperimentState, point: SavedPoint, warn: Callable[[str], None]) -> Checkpoint | None:
    """None, with a warning, if it is gone."""
    if gone := why_gone(state, point):
        warn(gone)
        return None
    return point.under(state.path)


def checkpoint_of_best(state: ExperimentState, best: Trial, warn: Callable[[str], None]) -> Checkpoint | None:
    """The nearest to its score, with a warning unless that is the score's own."""
    result = best.progress.scored
    if (nearest := nearest_checkpoint(state, best)) is None:
        warn(f"The best trial, {best.trial_id}, saved no checkpoint, or `tune prune` has freed it.")
        return None
    if any(nearest.metrics[key] != result[key] for key in (ITERATION, "timestamp")):
        warn(
            f"The best result is from step {result[ITERATION]} of {best.trial_id}, which has no "
            f"checkpoint kept. This one is from step {nearest.metrics[ITERATION]}: see its .metrics."
        )
    return on_disk(state, nearest, warn)
