"""What to change before the next search."""

from __future__ import annotations

from tune.analysis.edges import edge_notes
from tune.analysis.thinning import thinning_of
from tune.views.experiment import ExperimentView


def advice_on(view: ExperimentView) -> list[str]:
    """Sentences on the scheduler and on the ranges, for a run with a single objective."""
    thinning = thinning_of(view, view.board.objective)
    note = thinning and thinning.note()
    return [note] if note else edge_notes(view, thinning)
