"""Chooses the panels that an experiment calls for, and writes them as one page."""

from __future__ import annotations

import os
from collections import Counter
from importlib import resources
from typing import TYPE_CHECKING

from tune.analysis.best import no_number_for
from tune.analysis.importance import importance_of, ranked_configs
from tune.analysis.rendering import json_size, render
from tune.analysis.report import answer, listings, parameters, plots, population, progress
from tune.analysis.report.panels import Header, Panel, WinnerPanel
from tune.core.errors import ConfigError, TuneError
from tune.core.ranking import Objective
from tune.core.trial import Trial
from tune.storage.files import write_atomically
from tune.storage.lock import live_driver
from tune.views.history import History, schedule_of
from tune.views.leaders import best_first
from tune.views.text import duration, short

if TYPE_CHECKING:
    from tune.analysis.experiment import ExperimentAnalysis

_MOST_OBJECTIVES = 3
_DATA_BYTES = 14_500_000
"""For the library, the plots and the table, which leaves room for the words in 15 MB."""
_ENDINGS = {"finished": "Finished", "time_budget": "Out of time", "interrupted": "Interrupted"}


def write_report(analysis: ExperimentAnalysis, path: str | os.PathLike[str] | None) -> str:
    """Writes the page to this file or into this folder, and returns its path."""
    library = _plotly()
    target = os.path.abspath(os.path.expanduser(analysis.experiment_path if path is None else path))
    if os.path.isdir(target):
        target = os.path.join(target, "report.html")
    elif not target.lower().endswith((".html", ".htm")):  # Nor can a slip then overwrite the journal.
        raise ConfigError(f"The report's file name must end in .html, and {target} does not.")
    page = _page(_ranked_as_asked(analysis), library)
    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        write_atomically(target, page.encode())
    except OSError as error:
        raise TuneError(
            f"Cannot write the report to {target}: {error.strerror}. Name another file."
        ) from None
    return target


def _ranked_as_asked(analysis: ExperimentAnalysis) -> ExperimentAnalysis:
    """Refuses a misspelt metric, which would replace a good report with an empty one."""
    view = analysis._by_default_metric()
    metric = analysis.default_metric
    own = [objective.metric for objective in analysis._state.objectives]
    if metric and metric not in own and not any(trial.progress.scored for trial in view.trials):
        raise ConfigError(no_number_for(metric, view.trials))
    return view


def _plotly() -> str:
    try:
        from plotly.offline import get_plotlyjs
    except ImportError:
        raise TuneError(
            "The report needs plotly, which is the `report` extra. Install it with: pip install plotly"
        ) from None
    return str(get_plotlyjs())


def _page(analysis: ExperimentAnalysis, library: str) -> str:
    state = analysis._state
    if state.run is None:
        raise TuneError(f"The experiment in {state.path} has not started yet. Try again in a moment.")
    history = History(analysis._reader, state.objectives)
    panels = _panels(analysis, history, _DATA_BYTES - len(library))
    files = resources.files(__package__)
    return render(
        "report.html",
        header=_header(analysis, history),
        panels=panels,
        figures=[figure for panel in panels for figure in panel.figures],
        style=(files / "page.css").read_text("utf-8"),
        scripts=[library, (files / "page.js").read_text("utf-8")],
    )


def _header(analysis: ExperimentAnalysis, history: History) -> Header:
    state = analysis._state
    if state.ended is not None:
        status = f"{_ENDINGS.get(state.ended.reason, 'Stopped')} after"
    else:
        status = "Running for" if live_driver(analysis._reader.folder) else "Interrupted after"
    fates = Counter(map(plots.fate, state.trials))
    return Header(
        name=os.path.basename(state.path),
        status=f"{status} {duration(history.seconds)}",
        trials=len(state.trials),
        fates=[(f"{count:,} {name}", plots.COLOURS[name]) for name, count in fates.most_common()],
    )


def _panels(analysis: ExperimentAnalysis, history: History, room: int) -> list[Panel]:
    state = analysis._state
    assert state.run is not None
    no_metric = "The run has no metric and mode, so its trials are not ranked."
    best, why_none = analysis._best() if len(state.objectives) == 1 else (None, no_metric)
    ranked = best_first(state, best)
    panels: list[Panel | None] = [_answer(analysis, best, why_none)]
    for objective in state.objectives[:_MOST_OBJECTIVES]:
        if any(curve.values for curve in history.curves[objective.metric].values()):
            panels.append(progress.best_over_time(state, history, objective))
            panels.append(progress.learning_curves(ranked, history, objective, best))
            panels += _parameters(analysis, history, objective, best)
    panels.append(progress.timeline(state, history))
    room -= sum(json_size(panel.figures) for panel in panels if panel is not None)
    panels += [
        listings.failures_panel(state.trials),
        listings.trials_panel(state, ranked, room),
        listings.settings_panel(state.run),
    ]
    return [panel for panel in panels if panel is not None]


def _answer(analysis: ExperimentAnalysis, best: Trial | None, why_none: str) -> Panel:
    state = analysis._state
    if len(state.objectives) > 1:
        return answer.front_panel(state)
    if analysis._verdict is not None:
        return answer.verdict_panel(state, analysis._verdict, best)
    if best is not None:
        return answer.best_panel(state, state.objectives[0], best)
    return WinnerPanel("No best trial" + " yet" * (state.ended is None), why_none)


def _parameters(
    analysis: ExperimentAnalysis, history: History, objective: Objective, best: Trial | None
) -> list[Panel]:
    state = analysis._state
    panels = []
    assert state.run is not None
    is_first = objective == state.objectives[0]
    if history.clones and is_first:
        panels.append(population.family_tree(state, history, objective, best))
    if state.run.mutated and best is not None:
        schedule = schedule_of(analysis._reader, best)
        panels.append(population.winners_schedule(schedule, state.run.mutated))
    try:
        configs = ranked_configs(state, objective, history)
    except ConfigError:  # All that reported have failed since, which the page says elsewhere.
        return panels
    order = list(range(len(configs.axes)))
    if configs.axes and not state.run.mutated:
        found = importance_of(state, objective, configs)
        suffix = "" if len(state.objectives) == 1 else f": {short(objective.metric)}"
        order = parameters.by_importance(found)
        panels.append(parameters.importance_panel(configs, found, suffix))
        panels.append(parameters.effects_panel(configs, found, objective, best, suffix))
    if configs.axes and is_first:
        panels.append(parameters.parallel_panel(configs, order, objective, best))
    return panels
