"""Choosing a row with Gaussian processes: one for each objective, and one for each constraint."""

from __future__ import annotations

from collections.abc import Container

import numpy as np
from scipy.special import log_ndtr

from tune.models.acquisition import improvement_targets, log_expected_improvement, log_hypervolume_gain
from tune.models.arrays import Array, Indices
from tune.models.gaussian_process import Kind
from tune.models.warped_process import WarpedProcess
from tune.search._candidates import Acquisition, best_row
from tune.search._encoding import Encoding
from tune.search._evidence import Evidence

MOST_ROWS = 200
"""A fit costs the cube of this."""
_MOST_PENDING = 64
_STARTS = 5
_ESTIMATE_NOISE = 0.01
"""The error of an estimate for a stopped trial, as a share of the variance of all losses."""
_FEASIBILITY_POWER = 3
"""The power of the chance of meeting a constraint. With 1, most late trials land just outside the bound."""
_EDGE_PENALTY = 7.0
"""A model is least sure at the ends of a range, and would keep going there for that alone. So each parameter
at an end costs this much of the log of a row's worth, divided by the number of results."""


class GPModel:
    """Keeps its processes from one choice to the next, so that each fit starts from the last."""

    def __init__(self, encoding: Encoding, objectives: int, constraints: int) -> None:
        self._encoding = encoding
        kinds: list[Kind] = ["number" if ordered else "category" for ordered in encoding.ordered]
        self.processes = [WarpedProcess(kinds) for _ in range(objectives + constraints)]
        self._objectives = self.processes[:objectives]
        self._inactive = np.where(encoding.ordered, 0.5, -1.0)
        self.is_behind = False
        """Whether its next fit has results that it would have met one by one in an unbroken run."""

    def choose(
        self, evidence: Evidence, taken: Container[bytes], generator: np.random.Generator
    ) -> Array | None:
        """The untried row with the highest acquisition, or None if the search for one met none."""
        order = evidence.order()
        if len(order) > MOST_ROWS:
            evidence = evidence.subset(_subsample(order, generator))
            order = np.arange(MOST_ROWS)
        starts = order[:_STARTS]
        if len(self._objectives) > 1:  # All along the front, not only at its ends.
            starts = generator.permutation(order[: 4 * _STARTS])[:_STARTS]
        acquisition = self._acquisition(evidence, generator)
        return best_row(acquisition, self._encoding, evidence.rows[starts], taken, generator)

    def _inputs(self, rows: Array) -> Array:
        return np.where(np.isnan(rows), self._inactive, rows)

    def _acquisition(self, evidence: Evidence, generator: np.random.Generator) -> Acquisition:
        x = self._inputs(evidence.rows)
        pending = self._inputs(evidence.pending[-_MOST_PENDING:])
        columns = [*evidence.losses.T, *evidence.excesses.T]
        extra_noise = np.where(evidence.is_early, _ESTIMATE_NOISE, 0.0)
        models = []
        for model, values in zip(self.processes, columns, strict=True):
            if np.isfinite(values).any():  # A constraint's metric may not have been reported yet.
                if self.is_behind:
                    model.catch_up(x, values, extra_noise)
                model.fit(x, values, extra_noise)
                if len(pending):
                    model.process.assume(pending)
                models.append(model)
        self.is_behind = False
        bounds = [(model.process, model.warp(np.zeros(1))) for model in models[len(self._objectives) :]]
        counted = np.concatenate([np.isfinite(evidence.losses[:, 0]), np.ones(len(pending), dtype=bool)])
        if bounds:
            counted[: len(x)] &= (evidence.excesses <= 0).all(axis=1)
        for process, bound in bounds:
            counted[len(x) :] &= process.fitted()[len(x) :] <= bound
        # Until a trial has met the constraints, meeting them is all that counts.
        improvement = (
            self._improvement(evidence.losses, np.flatnonzero(counted), generator) if counted.any() else None
        )

        def acquisition(rows: Array) -> Array:
            inputs = self._inputs(rows)
            from_middle = 2 * inputs[:, self._encoding.ordered] - 1
            worth: Array = -_EDGE_PENALTY / len(x) * (from_middle**4).sum(axis=1)
            if improvement is not None:
                worth += improvement(inputs)
            for process, bound in bounds:
                mean, sd = process.predict(inputs)
                worth += _FEASIBILITY_POWER * log_ndtr((bound - mean) / sd)
            return worth

        return acquisition

    def _improvement(self, losses: Array, counted: Indices, generator: np.random.Generator) -> Acquisition:
        """`counted` picks, from the rows of `losses` and then the pending ones, those to improve on."""
        models = self._objectives
        if len(models) == 1:
            process = models[0].process
            best = float(process.fitted()[counted].min())  # The best loss seen may be luck.
            return lambda inputs: log_expected_improvement(*process.predict(inputs), best)
        expected = np.column_stack([model.unwarp(model.process.fitted()[len(losses) :]) for model in models])
        targets, volumes = improvement_targets(np.vstack([losses, expected])[counted], generator)
        warped = np.column_stack(
            [model.warp(column) for model, column in zip(models, targets.T, strict=True)]
        )
        return lambda inputs: log_hypervolume_gain(
            [model.process.predict(inputs) for model in models], warped, volumes
        )


def _subsample(order: Indices, generator: np.random.Generator) -> Indices:
    """The best rows, in order; the latest, so that they are not tried again; and some of the rest."""
    best = order[: MOST_ROWS // 2]
    older, latest = np.split(np.sort(order[len(best) :]), [-(MOST_ROWS // 4)])
    drawn = generator.choice(older, MOST_ROWS - len(best) - len(latest), replace=False)
    return np.concatenate([best, latest, drawn])
