"""The report's panels without plots: failures, settings, and the table of trials."""

from __future__ import annotations

import bisect
import itertools
import math
from typing import Any

from tune.analysis.rendering import json_size
from tune.analysis.report.panels import Cause, FailuresPanel, SettingsPanel, TrialsPanel
from tune.core.events import RunStarted
from tune.core.trial import Trial
from tune.space.values import flatten, native
from tune.views.columns import trial_table
from tune.views.errors import error_headline, failures_by_cause
from tune.views.experiment import ExperimentView
from tune.views.text import counted, pairs, short, thinned, users_frames

_MOST_CAUSES = 20
_MOST_NAMED = 8
_LONGEST_ERROR = 4000
_LONGEST_EXPLANATION = 400
_MOST_PARAMETERS = 40
_MOST_METRICS = 10
_MOST_SETTINGS = 100
_MOST_COMPARED = 500
_UNLIKELY = 0.01


def failures_panel(trials: list[Trial]) -> FailuresPanel | None:
    """None if no trial failed."""
    if not (groups := failures_by_cause(trials)):
        return None
    most = f" These are the {_MOST_CAUSES} commonest." if len(groups) > _MOST_CAUSES else ""
    failed = sum(map(len, groups))
    caption = f"{failed:,} of {counted(len(trials), 'trial')} failed, from {counted(len(groups), 'cause')}."
    return FailuresPanel(
        "Failures", caption + most, causes=[_cause(group, trials) for group in groups[:_MOST_CAUSES]]
    )


def _cause(failed: list[Trial], trials: list[Trial]) -> Cause:
    error = users_frames(failed[0].error or "")
    more = f" and {len(failed) - _MOST_NAMED:,} more" if len(failed) > _MOST_NAMED else ""
    return Cause(
        trials=len(failed),
        headline=error_headline(error),
        in_common=_in_common(failed, trials),
        names=", ".join(short(trial.name) for trial in failed[:_MOST_NAMED]) + more,
        config=short(pairs(failed[0].config), 400),
        traceback=error[-_LONGEST_ERROR:],
    )


def _in_common(failed: list[Trial], trials: list[Trial]) -> str:
    """Values that all of a group had, where that is unlikely to be chance."""
    configs = [flatten(trial.config) for trial in failed]
    shared = {
        key: value
        for key, value in configs[0].items()
        if all(short(config.get(key)) == short(value) for config in configs[1:])
    }
    sample = [flatten(trial.config) for trial in thinned(trials, _MOST_COMPARED)]
    telling = {
        key: value
        for key, value in shared.items()
        if (sum(short(config.get(key)) == short(value) for config in sample) / len(sample))
        ** (len(failed) - 1)
        < _UNLIKELY
    }
    is_several = len({trial.config_id for trial in failed}) > 1
    return f"all with {short(pairs(telling), 120)}" if telling and is_several else ""


def trials_panel(view: ExperimentView, ranked: list[Trial], room: int) -> TrialsPanel:
    """With as many rows as fit in `room` bytes."""
    titles, rows = trial_table(
        view, ranked, most_parameters=_MOST_PARAMETERS, most_other_metrics=_MOST_METRICS
    )
    cells = [list(map(_cell, row)) for row in rows]
    if any(trial.stop_explanation for trial in ranked):
        titles.append("why it was stopped")
        for row, trial in zip(cells, ranked, strict=True):
            row.append(trial.stop_explanation and short(trial.stop_explanation, _LONGEST_EXPLANATION))
    fitting = bisect.bisect(list(itertools.accumulate(json_size(row) + len(",") for row in cells)), room)
    cut = (
        f" To keep this file small, it has the first {fitting:,} of {len(rows):,}." if rows[fitting:] else ""
    )
    return TrialsPanel(
        "Trials", f"Click a heading to sort.{cut}", titles=list(map(short, titles)), rows=cells[:fitting]
    )


def _cell(value: Any) -> float | str | None:
    value = native(value)
    if type(value) is float and math.isfinite(value):
        return float(f"{value:.7g}")
    return value if value is None or (type(value) is int and abs(value) < 2**53) else short(value)


def settings_panel(run: RunStarted) -> SettingsPanel:
    """The space, the options and the versions of the latest run."""
    # Those that are off or empty would bury the rest.
    settings = {
        key: value
        for key, value in flatten({"seed": run.seed, **run.settings}).items()
        if value or key == "seed"
    }
    parts = {"Search space": flatten(run.space), "Settings": settings, "Versions": run.environment}
    groups = {
        title: [(short(key, 80), short(value, 120)) for key, value in list(values.items())[:_MOST_SETTINGS]]
        for title, values in parts.items()
        if values
    }
    return SettingsPanel("Set-up", "", groups=groups)
