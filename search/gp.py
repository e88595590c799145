"""Bayesian optimization with a Gaussian process."""

from __future__ import annotations

from collections.abc import Callable, Container

import numpy as np
from scipy.special import log_ndtr

from tune.core.policy import PerObjective, takes_older_keywords
from tune.core.seeds import derive_seed
from tune.models.acquisition import improvement_targets, log_expected_improvement, log_hypervolume_gain
from tune.models.arrays import Array, Indices
from tune.models.gaussian_process import Kind, descend
from tune.models.warped_process import WarpedProcess
from tune.search._built_in import BuiltInSearcher
from tune.search._encoding import Encoding, untried
from tune.search._evidence import Evidence
from tune.search._model_based import Configs, Folder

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

Acquisition = Callable[[Array], Array]
"""How much each row is worth trying, on a log scale."""

_RANDOM_ROWS = 200
_ROUNDS = 3
_KEPT = 4
_SLOPE_STEP = 1e-5


class GPSearch(BuiltInSearcher):
    """Tries the config with the greatest expected improvement under a Gaussian process.

    Args:
        metric: The result to optimize, or a list of them, if not the run's objectives.
        mode: "min" or "max", or a list of them, if not the run's.
        points_to_evaluate: Configs to try first. What they leave out is drawn at random.
        n_initial_points: How many trials are spread over the space before the model chooses.
        seed: A seed to use in place of the run's.
        warm_start: The folder of an earlier experiment to learn from.
        max_concurrent: The most trials to run at once.

    Example:
        search = GPSearch(points_to_evaluate=[{"lr": 0.01}])
        tune.run(train, config=space, search_alg=search, num_samples=40, metric="loss", mode="min")
    """

    @takes_older_keywords
    def __init__(
        self,
        *,
        metric: PerObjective | None = None,
        mode: PerObjective | None = None,
        points_to_evaluate: Configs | None = None,
        n_initial_points: int = 5,
        seed: int | None = None,
        warm_start: Folder | None = None,
        max_concurrent: int | None = None,
    ) -> None:
        super().__init__(metric, mode, points_to_evaluate, n_initial_points, seed, warm_start, max_concurrent)

    def _start(self) -> None:
        kinds: list[Kind] = ["number" if ordered else "category" for ordered in self._data.encoding.ordered]
        self._objectives = [WarpedProcess(kinds) for _ in self._data.objectives]
        self._processes = self._objectives + [WarpedProcess(kinds) for _ in self._data.constraints]
        """They are kept from one choice to the next, so that each fit starts from the last."""
        self._inactive = np.where(self._data.encoding.ordered, 0.5, -1.0)
        self._is_behind = False
        """Whether the next fit has results that it would have met one by one in an unbroken run."""
        ranges = [(item.name, item.domain.kind, item.domain.count) for item in self._space.parameters]
        metrics = [item.metric for item in self._data.objectives]
        # A process's state fits only the same parameters and metrics.
        self._layout = derive_seed(0, "gp", ranges, metrics, list(map(str, self._data.constraints)))

    def caught_up(self) -> None:
        super().caught_up()
        observations = self._data.observations
        # `auto` leaves some turns to TPE. Further back, another searcher has had the run since.
        notes = (
            observation.note.get("gp")
            for observation in reversed(observations[-max(10, len(self._space.parameters)) :])
        )
        if (latest := next(filter(None, notes), None)) is not None and latest["layout"] == self._layout:
            for process, state in zip(self._processes, latest["memory"], strict=True):
                process.state = state
        else:
            self._is_behind = len(observations) > self.n_initial_points

    def _choose_row(self, evidence: Evidence, generator: np.random.Generator) -> Array | None:
        order = evidence.order()
        if len(order) > MOST_ROWS:
            evidence = evidence.subset(_subsample(order, generator))
            order = np.arange(MOST_ROWS)
        starts = order[:_STARTS]
        if len(self._objectives) > 1:  # All along the front, not only at its ends.
            starts = generator.permutation(order[: 4 * _STARTS])[:_STARTS]
        acquisition = self._acquisition(evidence, generator)
        self._note["gp"] = {"layout": self._layout, "memory": [process.state for process in self._processes]}
        return _best_row(
            acquisition, self._data.encoding, evidence.rows[starts], self._data.taken_rows, generator
        )

    def _inputs(self, rows: Array) -> Array:
        return np.where(np.isnan(rows), self._inactive, rows)

    def _acquisition(self, evidence: Evidence, generator: np.random.Generator) -> Acquisition:
        x = self._inputs(evidence.rows)
        pending = self._inputs(evidence.pending[-_MOST_PENDING:])
        extra_noise = np.where(evidence.is_early, _ESTIMATE_NOISE, 0.0)
        models = []
        for model, values in zip(self._processes, [*evidence.losses.T, *evidence.excesses.T], strict=True):
            if np.isfinite(values).any():  # A constraint's metric may not have been reported yet.
                if self._is_behind:
                    model.catch_up(x, values, extra_noise)
                model.fit(x, values, extra_noise)
                if len(pending):
                    model.process.assume(pending)
                models.append(model)
        self._is_behind = False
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
            from_middle = 2 * inputs[:, self._data.encoding.ordered] - 1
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


def _best_row(
    acquisition: Acquisition,
    encoding: Encoding,
    starts: Array,
    taken: Container[bytes],
    generator: np.random.Generator,
) -> Array | None:
    """Climbs from random rows and from around `starts`. None if it met no untried row."""
    rows = np.vstack(
        [
            encoding.rows(generator.random((_RANDOM_ROWS, encoding.width))),
            encoding.moves(starts, generator),
        ]
    )
    for climb in range(_ROUNDS):
        if climb:
            rows = np.vstack([rows, encoding.moves(rows, generator)])
        if not len(rows := untried(rows, taken)):
            return None
        rows = rows[np.argsort(-acquisition(rows), kind="stable")[:_KEPT]]
    if np.isfinite(encoding.counts).all():
        return np.array(rows[0])
    polished = [_polished(acquisition, encoding, row) for row in rows[:2]]
    rows = untried(np.vstack([rows[:1], encoding.rows(encoding.units(np.array(polished), generator))]), taken)
    return np.array(rows[np.argmax(acquisition(rows))])


def _polished(acquisition: Acquisition, encoding: Encoding, row: Array) -> Array:
    """Follows the slope along the continuous parameters."""
    free = np.flatnonzero(np.isinf(encoding.counts) & ~np.isnan(row))
    if not len(free):
        return row
    probes = np.tile(row, (len(free) + 1, 1))
    offsets = _SLOPE_STEP * np.eye(len(free) + 1, len(free), k=-1)

    def cost(position: Array) -> tuple[float, Array]:
        probes[:, free] = position + offsets
        costs = -acquisition(probes)
        return float(costs[0]), (costs[1:] - costs[0]) / _SLOPE_STEP

    probes[0, free] = descend(cost, row[free], [(0.0, 1.0)] * len(free))
    return np.array(probes[0])
