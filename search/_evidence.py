"""The history as a model takes it: rows, with the losses that they ended at or are expected to."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tune.core.ranking import pareto_ranks
from tune.models.learning_curves import final_losses
from tune.search._encoding import Array
from tune.search._history import History, Outcome

Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Evidence:
    rows: Array
    losses: Array
    """A column for each objective. Infinite for a failure."""
    excesses: Array
    """A column for each constraint: how far past its bound, so 0 or less when it is met."""
    is_early: NDArray[np.bool_]
    """Whether the losses are estimates, for a trial that was stopped."""
    pending: Array
    """The rows of the trials that are running."""

    @property
    def successes(self) -> int:
        return int(np.isfinite(self.losses[:, 0]).sum())

    def subset(self, indices: Indices) -> Evidence:
        return Evidence(
            self.rows[indices],
            self.losses[indices],
            self.excesses[indices],
            self.is_early[indices],
            self.pending,
        )

    def order(self) -> Indices:
        """Best first: by loss or front, then those that break constraints, nearest first, then failures."""
        failed = np.isinf(self.losses[:, 0])
        violation = np.zeros(len(self.rows))
        for excess in self.excesses.T:  # By rank, since constraints have their own units.
            violation += np.where(excess > 0, np.searchsorted(np.sort(excess), excess, side="right"), 0)
        if self.losses.shape[1] == 1:
            return np.lexsort((self.losses[:, 0], violation, failed))
        losses = np.where(violation[:, None] > 0, np.inf, self.losses)
        fronts = np.array(pareto_ranks(losses.tolist()))
        return np.lexsort((-_elbow_room(losses, fronts), fronts, violation, failed))


def _elbow_room(losses: Array, fronts: Indices) -> Array:
    """How far a row's neighbours on its front are, in ranks, so that a front's ends and gaps come first."""
    room = np.zeros(len(losses))
    for column in losses.T:
        order = np.lexsort((column, fronts))
        ranks = np.searchsorted(np.sort(column), column[order])
        gaps = np.where(np.diff(fronts[order]) == 0, np.diff(ranks), len(losses))
        room[order] += np.append(gaps, len(losses)) + np.insert(gaps, 0, len(losses))
    return room


def estimated_losses(history: History, *, steadied: bool = False) -> Array:
    """A row for each record: NaN while nothing is known, and an estimate for one that was stopped early.

    A `steadied` loss lies halfway between a trial's last and its recent best, so that one bad last step
    does not hide a good config. Several objectives are left alone: their bests come at different steps.
    """
    outcomes, objectives = history.outcomes, len(history.objectives)
    losses = history.scores[:, :objectives].copy()
    if steadied and objectives == 1:
        losses = losses / 2 + np.minimum(losses, history.recent_bests) / 2
    scored = outcomes >= int(Outcome.EARLY)
    is_final = outcomes[scored] == int(Outcome.FINAL)
    if not is_final.all():
        curves = np.array(history.curves)[:, scored]
        for column in range(objectives):
            losses[scored, column] = final_losses(losses[scored, column], is_final, curves[:, :, column])
    losses[~scored] = np.nan
    losses[outcomes == int(Outcome.FAILED)] = np.inf
    return losses


def evidence_of(history: History, losses: Array | None = None) -> Evidence:
    losses = estimated_losses(history, steadied=True) if losses is None else losses
    known = ~np.isnan(losses[:, 0])
    excesses = history.scores[known, len(history.objectives) :]
    pending = history.rows[(history.outcomes == int(Outcome.PENDING)) & ~known]
    excesses[np.isnan(excesses)] = np.inf
    is_early = history.outcomes[known] == int(Outcome.EARLY)
    return Evidence(history.rows[known], losses[known], excesses, is_early, pending)
