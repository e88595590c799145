"""The search data as a model takes it: rows, with the losses that they ended at or are expected to."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tune.core.ranking import pareto_ranks
from tune.models.arrays import Array, Indices, Mask
from tune.models.learning_curves import final_losses
from tune.search._search_data import ConfigStatus, SearchData


@dataclass(frozen=True)
class Evidence:
    """The configs whose losses are known or estimated, as arrays with a row for each."""

    rows: Array
    losses: Array
    """A column for each objective. Infinite for a failure."""
    excesses: Array
    """A column for each constraint: how far past its bound, so 0 or less when it is met."""
    is_early: Mask
    """Whether the losses are estimates, for a trial that was stopped."""
    pending: Array
    """The rows of the trials that are running."""

    @property
    def successes(self) -> int:
        """How many rows have a finite loss."""
        return int(np.isfinite(self.losses[:, 0]).sum())

    def subset(self, indices: Indices) -> Evidence:
        """Only these rows, in this order. The pending ones all stay."""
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
        return np.lexsort((-_crowding_distance(losses, fronts), fronts, violation, failed))


def _crowding_distance(losses: Array, fronts: Indices) -> Array:
    """How far a row's neighbours on its front are, in ranks, so that a front's ends and gaps come first."""
    distance = np.zeros(len(losses))
    for column in losses.T:
        order = np.lexsort((column, fronts))
        ranks = np.searchsorted(np.sort(column), column[order])
        gaps = np.where(np.diff(fronts[order]) == 0, np.diff(ranks), len(losses))
        distance[order] += np.append(gaps, len(losses)) + np.insert(gaps, 0, len(losses))
    return distance


def estimated_losses(data: SearchData, *, smoothed: bool = False) -> Array:
    """A row for each observation: NaN while nothing is known, and an estimate for one that was stopped early.

    A `smoothed` loss lies halfway between a trial's last and its recent best, so that one bad last step
    does not hide a good config. Several objectives are left alone: their bests come at different steps.
    """
    objectives = len(data.objectives)
    losses = data.scores[:, :objectives].copy()
    if smoothed and objectives == 1:
        losses = losses / 2 + np.minimum(losses, data.recent_bests) / 2
    scored = data.statuses >= int(ConfigStatus.EARLY)
    is_final = data.statuses[scored] == int(ConfigStatus.FINAL)
    if not is_final.all():
        curves = np.array(data.curves)[:, scored]
        for column in range(objectives):
            losses[scored, column] = final_losses(losses[scored, column], is_final, curves[:, :, column])
    losses[~scored] = np.nan
    losses[data.statuses == int(ConfigStatus.FAILED)] = np.inf
    return losses


def evidence_of(data: SearchData, losses: Array | None = None) -> Evidence:
    """Leaves out the configs that have no loss yet. `losses` stand in for the estimated ones."""
    losses = estimated_losses(data, smoothed=True) if losses is None else losses
    known = ~np.isnan(losses[:, 0])
    excesses = data.scores[known, len(data.objectives) :]
    pending = data.rows[(data.statuses == int(ConfigStatus.PENDING)) & ~known]
    excesses[np.isnan(excesses)] = np.inf
    is_early = data.statuses[known] == int(ConfigStatus.EARLY)
    return Evidence(data.rows[known], losses[known], excesses, is_early, pending)
