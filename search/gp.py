"""Bayesian optimization with a Gaussian process."""

from __future__ import annotations

import numpy as np

from tune.core.policy import PerObjective
from tune.core.seeds import derive_seed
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
        ranges = [(item.name, item.domain.kind, item.domain.count) for item in self._space.parameters]
        # A memory fits only the same parameters and metrics.
        self._layout = derive_seed(
            0, "gp", ranges, [item.metric for item in history.objectives], list(map(str, history.constraints))
        )

    def caught_up(self) -> None:
        super().caught_up()
        records = self._history.records
        # `auto` leaves some turns to TPE. Further back, another searcher has had the run since.
        notes = (
            record.note.get("gp") for record in reversed(records[-max(10, len(self._space.parameters)) :])
        )
        if (latest := next(filter(None, notes), None)) is not None and latest["layout"] == self._layout:
            self._gp.memory = latest["memory"]
        else:
            self._gp.is_behind = len(records) > self.n_initial_points

    def _choose_row(self, evidence: Evidence, generator: np.random.Generator) -> Array | None:
        row = self._gp.choose(evidence, self._history.taken_rows, generator)
        self._note["gp"] = {"layout": self._layout, "memory": self._gp.memory}
        return row
