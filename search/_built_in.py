"""What our own model-based searchers share: how they start, and how they call a model."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from tune.core.policy import PerObjective, whole_number
from tune.models.threads import one_blas_thread
from tune.search._candidates import untried
from tune.search._encoding import Array
from tune.search._evidence import Evidence, evidence_of
from tune.search._model_based import Configs, Folder, ModelBasedSearcher
from tune.space.space import Point

_INNER = 0.65
"""The first trials keep to this much of each range: people put its ends beyond what they expect to work."""
_SPREAD_CANDIDATES = 8


class BuiltInSearcher(ModelBasedSearcher):
    _several_objectives = True
    _heeds_constraints = True

    def __init__(
        self,
        metric: PerObjective | None,
        mode: PerObjective | None,
        points_to_evaluate: Configs | None,
        n_initial_points: int,
        seed: int | None,
        warm_start: Folder | None,
        max_concurrent: int | None,
    ) -> None:
        super().__init__(metric, mode, points_to_evaluate, seed, warm_start, max_concurrent)
        self.n_initial_points = whole_number("n_initial_points", n_initial_points, 1)

    @abstractmethod
    def _choose_row(self, evidence: Evidence, generator: np.random.Generator) -> Array | None:
        """Called once the first points have been spread out and some have results."""

    def _evidence(self) -> Evidence:
        return evidence_of(self._history)

    def _choose(self, seed: int) -> Point | None:
        history, generator = self._history, np.random.default_rng(seed)
        evidence = self._evidence()
        with one_blas_thread():
            if len(history.records) < self.n_initial_points or evidence.successes < 2:
                row = self._spread_out(generator)
            else:
                row = self._choose_row(evidence, generator)
        return None if row is None else history.encoding.point(row)

    def _spread_out(self, generator: np.random.Generator) -> Array | None:
        """Of a few random rows, the one farthest from those so far."""
        history, encoding = self._history, self._history.encoding
        units = generator.random((_SPREAD_CANDIDATES, encoding.width))
        if len(history.records) < self.n_initial_points:
            units = np.where(encoding.ordered, 0.5 + _INNER * (units - 0.5), units)
        if not len(rows := untried(encoding.rows(units), history.taken_rows)):
            return None
        gaps = np.nan_to_num(np.abs(rows[:, None] - history.rows[None, -200:]))
        distances = np.where(encoding.ordered, gaps, 0.5 * (gaps > 0)).sum(axis=2)
        return np.array(rows[np.argmax(distances.min(axis=1, initial=np.inf))])
