"""The tree-structured Parzen estimator."""

from __future__ import annotations

import numpy as np

from tune.core.checks import Count, checks_arguments
from tune.core.policy import PerObjective, takes_older_keywords
from tune.models.arrays import Array
from tune.search._built_in import BuiltInSearcher
from tune.search._evidence import Evidence
from tune.search._model_based import Configs, Folder
from tune.search._settings import Share
from tune.search._tpe_model import TPEModel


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

    Example:
        tune.run(train, config=space, search_alg=TPESearch(), num_samples=500, metric="loss", mode="min")
    """

    @takes_older_keywords
    @checks_arguments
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
        gamma: Share = TPEModel.gamma,
        n_candidates: Count = TPEModel.candidates,
    ) -> None:
        super().__init__(metric, mode, points_to_evaluate, n_initial_points, seed, warm_start, max_concurrent)
        self.gamma = gamma
        self.n_candidates = n_candidates

    def _choose_row(self, evidence: Evidence, generator: np.random.Generator) -> Array | None:
        model = TPEModel(self._data.encoding, self.gamma, self.n_candidates)
        return model.choose(evidence, self._data.taken_rows, generator)
