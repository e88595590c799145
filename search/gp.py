"""Bayesian optimization with a Gaussian process."""

from __future__ import annotations

import numpy as np

from tune.core.policy import PerObjective
from tune.search._built_in import BuiltInSearcher
from tune.search._encoding import Array
from tune.search._evidence import Evidence
from tune.search._gp_model import GPModel
from tune.search._model_based import Configs, Folder

__all__ = ["GPSearch"]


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
    """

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
        history = self._history
        self._gp = GPModel(history.encoding, len(history.objectives), len(history.constraints))

    def _choose_row(self, evidence: Evidence, generator: np.random.Generator) -> Array | None:
        return self._gp.choose(evidence, self._history.taken_rows, generator)
