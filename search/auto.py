"""The searcher to use unless there is a reason for another."""

from __future__ import annotations

import numpy as np

from tune.search._encoding import Array
from tune.search._evidence import Evidence
from tune.search._gp_model import MOST_ROWS
from tune.search._tpe_model import TPEModel
from tune.search.gp import GPSearch

__all__ = ["AutoSearch"]

_PARAMETERS_PER_TURN = 5


class AutoSearch(GPSearch):
    """A Gaussian process while it can hold every result, then that and TPE by turns.

    The more parameters there are, the dearer the process is, and the more of those turns go to TPE.
    It takes the arguments of `GPSearch`. Which models it uses may change between versions.
    """

    def _choose_row(self, evidence: Evidence, generator: np.random.Generator) -> Array | None:
        history = self._history
        turns = max(2, history.encoding.width // _PARAMETERS_PER_TURN)
        if len(evidence.rows) > MOST_ROWS and len(history.records) % turns:
            return TPEModel(history.encoding).choose(evidence, history.taken_rows, generator)
        return super()._choose_row(evidence, generator)
