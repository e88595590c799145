"""The tree-structured Parzen estimator."""

from __future__ import annotations

import numpy as np

from tune.core.policy import PerObjective, whole_number
from tune.search._built_in import BuiltInSearcher
from tune.search._encoding import Array
from tune.search._evidence import Evidence
from tune.search._model_based import Configs, Folder, share
from tune.search._tpe_model import TPEModel

__all__ = ["TPESearch"]


class TPESearch(BuiltInSearcher):
    """Tries configs that are like the good ones so far and unlike the rest, over all parameters together.

    Args:
        metric: The result to optimize, or a list of them, if not the run's objectives.
        mode: "min" or "max", or a list of them, if not the run's.
        points_to_evaluate: Configs to try first. What they leave out is drawn at random.
        n_initial_points: How many trials are spread over the space before the model chooses.
        seed: A seed to use in place of the run's.
        warm_start: The folder of an earlier experiment to learn from.
        max_concurrent: The most trials to run at once.
        gamma: The share of trials that count as good. At most 25 do.
        n_candidates: How many configs are drawn and compared for each suggestion.
    """

    def __init__(
        self,
        *,
        metric: PerObjective | None = None,
        mode: PerObjective | None = None,
        points_to_evaluate: Configs | None = None,
        n_initial_points: int = 8,
        seed: int | None = None,
        warm_start: Folder | None = None,
        max_concurrent: int | None = None,
        gamma: float = TPEModel.gamma,
        n_candidates: int = TPEModel.candidates,
    ) -> None:
        super().__init__(metric, mode, points_to_evaluate, n_initial_points, seed, warm_start, max_concurrent)
        self.gamma = share("gamma", gamma)
        self.n_candidates = whole_number("n_candidates", n_candidates, 1)

    def _choose_row(self, evidence: Evidence, generator: np.random.Generator) -> Array | None:
        model = TPEModel(self._history.encoding, self.gamma, self.n_candidates)
        return model.choose(evidence, self._history.taken_rows, generator)
