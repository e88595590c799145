"""Bayesian optimization with a Gaussian process."""

from __future__ import annotations

import numpy as np

from tune.core.policy import PerObjective, takes_older_keywords
from tune.core.seeds import derive_seed
from tune.models.arrays import Array
from tune.search._built_in import BuiltInSearcher
from tune.search._evidence import Evidence
from tune.search._gp_model import GPModel
from tune.search._model_based import Configs, Folder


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
        data = self._data
        self._gp = GPModel(data.encoding, len(data.objectives), len(data.constraints))
        ranges = [(item.name, item.domain.kind, item.domain.count) for item in self._space.parameters]
        # A process's state fits only the same parameters and metrics.
        self._layout = derive_seed(
            0, "gp", ranges, [item.metric for item in data.objectives], list(map(str, data.constraints))
        )

    def caught_up(self) -> None:
        super().caught_up()
        observations = self._data.observations
        # `auto` leaves some turns to TPE. Further back, another searcher has had the run since.
        notes = (
            observation.note.get("gp")
            for observation in reversed(observations[-max(10, len(self._space.parameters)) :])
        )
        if (latest := next(filter(None, notes), None)) is not None and latest["layout"] == self._layout:
            for process, state in zip(self._gp.processes, latest["memory"], strict=True):
                process.state = state
        else:
            self._gp.is_behind = len(observations) > self.n_initial_points

    def _choose_row(self, evidence: Evidence, generator: np.random.Generator) -> Array | None:
        row = self._gp.choose(evidence, self._data.taken_rows, generator)
        self._note["gp"] = {
            "layout": self._layout,
            "memory": [process.state for process in self._gp.processes],
        }
        return row
