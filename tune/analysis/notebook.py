"""How an analysis shows in a notebook."""

from __future__ import annotations

import os

from tune.analysis.rendering import render
from tune.analysis.verdict_text import cautions, in_words
from tune.views.columns import trial_table
from tune.views.experiment import ExperimentView
from tune.views.text import counted, short

_ROWS = 5
_PARAMETERS = 10


def short_table(view: ExperimentView) -> str:
    """HTML with the verdict, if there is one, and the best few trials."""
    state = view.state
    verdict = view.verdict
    trials = view.best_first()[:_ROWS]
    titles, rows = trial_table(
        view, trials, most_parameters=_PARAMETERS, most_other_metrics=0 if state.objectives else 3
    )
    which = "best" if state.objectives else "first"
    shown = f", the {which} {len(trials)} shown." if len(trials) < len(state.trials) else "."
    return render(
        "notebook.html",
        name=os.path.basename(state.path),
        tally=counted(len(state.trials), "trial") + shown,
        verdict=[] if verdict is None else [f"Verdict: {in_words(verdict)}", *cautions(verdict)],
        titles=titles,
        rows=[["" if value is None else short(value) for value in row] for row in rows],
    )
