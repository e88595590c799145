"""Choosing a row where good trials are dense and the others are not (Bergstra et al., 2011)."""

from __future__ import annotations

import math
from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from tune.models.arrays import Array
from tune.models.parzen import ParzenEstimator
from tune.search._candidates import nearby, untried
from tune.search._encoding import Encoding
from tune.search._evidence import Evidence

_MOST_GOOD = 25
_MOST_OTHERS = 500


@dataclass(frozen=True)
class TPEModel:
    """Fits two densities afresh for each choice: one to the good trials, one to the others."""

    encoding: Encoding
    gamma: float = 0.15
    """The share of trials that count as good."""
    candidates: int = 32

    def choose(
        self, evidence: Evidence, taken: Container[bytes], generator: np.random.Generator
    ) -> Array | None:
        """Of `candidates` rows drawn near good trials, the untried one with the best ratio of densities."""
        order = evidence.order()
        split = min(math.ceil(self.gamma * evidence.successes), _MOST_GOOD)
        rest = np.sort(order[split:])
        if len(rest) > _MOST_OTHERS:
            half = _MOST_OTHERS // 2
            rest = np.concatenate([generator.choice(rest[:-half], half, replace=False), rest[-half:]])
        # Running trials count among the others, which keeps parallel suggestions apart.
        others = np.vstack([evidence.rows[rest], evidence.pending[-_MOST_OTHERS:]])
        weights = np.arange(split, 0, -1.0) if evidence.losses.shape[1] == 1 else np.ones(split)
        good = ParzenEstimator(
            evidence.rows[order[:split]], weights, self.encoding.ordered, self.encoding.counts
        )
        bad = ParzenEstimator(others, np.ones(len(others)), self.encoding.ordered, self.encoding.counts)
        drawn = self.encoding.rows(good.sample(self.candidates, generator))
        if not len(rows := untried(drawn, taken)):
            return nearby(self.encoding, drawn[0], taken, generator)
        return np.array(rows[np.argmax(good.log_density(rows) - bad.log_density(rows))])
