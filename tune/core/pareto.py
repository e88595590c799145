"""The winner's rule, for several objectives."""

from __future__ import annotations

from tune.core.curves import Curves
from tune.core.ranking import Objective, dominates, pareto_ranks
from tune.core.standings import Standing, by_config, furthest, has_model_as, is_ahead, standing
from tune.core.state import ExperimentState
from tune.core.trial import STOPPED_EARLY, Trial

Row = list[Standing]
"""A config's standing by each objective."""


def pareto_front(state: ExperimentState) -> list[Row]:
    """The configs that no other dominates, sorted by their losses.

    Finished configs make the front. Another joins only if it was also ahead at their last shared step, in
    each objective where its last score is ahead. To push one off, it must not have been stopped by the
    scheduler, and needs a model if that one has one. When none has finished, last scores alone decide.
    """
    finished, others = [], []
    for replicates in by_config(state.trials).values():
        full = [then for trial in replicates if (then := trial.earlier_finish or trial).is_trained_in_full]
        latest = [furthest(trial, state.objectives[0]) for trial in replicates]
        if (row := _row(state, full)) and not state.is_population:
            finished.append(row)
        is_final = all(trial.is_trained_in_full for trial in latest)
        if (state.is_population or not is_final) and (row := _row(state, latest)):
            others.append(row)
    if not (front := _undominated(finished)):
        return _undominated(others)
    curves = Curves(state.results_of)
    joining = [
        row
        for row in others
        if row[0].scored >= front[0][0].scored
        and all(_may_join(row, member, state.objectives, curves) for member in front)
    ]
    joined = {row[0].trials[0].config_id for row in joining}
    return _by_dominance([row for row in front if row[0].trials[0].config_id not in joined] + joining)


def _row(state: ExperimentState, replicates: list[Trial]) -> Row | None:
    """None if the config cannot win. A replicate that has diverged in one objective counts in none."""
    assert state.run is not None
    for objective in state.objectives:
        entry = standing(replicates, objective)
        replicates = entry.trials if entry.scored else []
    row = [standing(replicates, objective, state.run.constraints) for objective in state.objectives]
    return row if row[0].can_win else None


def _losses(row: Row) -> list[float]:
    return [entry.loss for entry in row]


def _undominated(rows: list[Row]) -> list[Row]:
    most_seeds = max((row[0].scored for row in rows), default=0)
    return _by_dominance([row for row in rows if row[0].scored == most_seeds])


def _by_dominance(rows: list[Row]) -> list[Row]:
    rows = sorted(rows, key=_losses)
    return [row for row, rank in zip(rows, pareto_ranks([*map(_losses, rows)]), strict=True) if rank == 0]


def _may_join(row: Row, member: Row, objectives: list[Objective], curves: Curves) -> bool:
    better = [each for each in zip(row, member, objectives, strict=True) if each[0].loss < each[1].loss]
    if dominates(_losses(row), _losses(member)):
        is_stopped = any(trial.stop_reason in STOPPED_EARLY for trial in row[0].trials)
        if is_stopped or not has_model_as(row[0], member[0]):
            return False
    return bool(better) and all(is_ahead(own, other, objective, curves) for own, other, objective in better)
