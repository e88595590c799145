"""The report's panels without plots: failures, settings, and the table of trials."""

from __future__ import annotations

import json
import math
from typing import Any

from tune.analysis.markup import Markup, table, tag
from tune.analysis.report.plots import Panel, thinned
from tune.analysis.summary import failures_by_cause
from tune.core.events import RunStarted
from tune.core.state import ExperimentState
from tune.core.trial import Trial
from tune.space.values import flatten, native
from tune.views.errors import error_headline
from tune.views.leaders import trial_table
from tune.views.text import counted, pairs, short, users_frames

_MOST_CAUSES, _MOST_NAMED, _LONGEST_ERROR = 20, 8, 4000
_MOST_PARAMETERS, _MOST_METRICS, _MOST_SETTINGS = 40, 10, 100
_MOST_COMPARED, _UNLIKELY = 500, 0.01


def as_script_data(value: Any) -> str:
    """JSON that cannot end the script element that holds it."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def failures_panel(trials: list[Trial]) -> Panel | None:
    if not (groups := failures_by_cause(trials)):
        return None
    entries = []
    for group in groups[:_MOST_CAUSES]:
        error = users_frames(group[0].error or "")
        more = f" and {len(group) - _MOST_NAMED:,} more" if len(group) > _MOST_NAMED else ""
        entries.append(
            tag(
                "details",
                tag(
                    "summary",
                    tag("b", counted(len(group), "trial")),
                    tag("code", error_headline(error)),
                    tag("i", _in_common(group, trials)),
                ),
                tag("p", ", ".join(short(trial.name) for trial in group[:_MOST_NAMED]) + more),
                tag("p", f"The first had {short(pairs(group[0].config), 400)}"),
                tag("pre", error[-_LONGEST_ERROR:]),
            )
        )
    most = f" These are the {_MOST_CAUSES} commonest." if len(groups) > _MOST_CAUSES else ""
    failed = sum(map(len, groups))
    caption = f"{failed:,} of {counted(len(trials), 'trial')} failed, from {counted(len(groups), 'cause')}."
    return Panel("Failures", caption + most, body=entries, is_wide=True)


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


def trials_panel(state: ExperimentState, ranked: list[Trial], room: int) -> Panel:
    """With as many rows as fit in `room` bytes."""
    titles, rows = trial_table(
        state, ranked, most_parameters=_MOST_PARAMETERS, most_other_metrics=_MOST_METRICS
    )
    packed = []
    for row in rows:
        line = as_script_data(list(map(_cell, row)))
        if (room := room - len(line) - 1) < 0:
            break
        packed.append(line)
    data = f'{{"titles":{as_script_data([short(title) for title in titles])},"rows":[{",".join(packed)}]}}'
    kept = f" To keep this file small, it has the first {len(packed):,} of {len(rows):,}." if room < 0 else ""
    body = [
        Markup('<input id="filter" type="search" placeholder="Filter" aria-label="Filter the trials">'),
        tag("div", tag("table", tag("thead"), tag("tbody"), id="trials"), kind="scroll"),
        tag(
            "nav",
            tag("span", id="shown"),
            tag("button", "Previous", id="previous"),
            tag("button", "Next", id="next"),
        ),
        tag("script", Markup(data), type="application/json", id="trial-data"),
    ]
    return Panel("Trials", f"Click a heading to sort.{kept}", body=body, is_wide=True)


def _cell(value: Any) -> float | str | None:
    value = native(value)
    if type(value) is float and math.isfinite(value):
        return float(f"{value:.7g}")
    return value if value is None or (type(value) is int and abs(value) < 2**53) else short(value)


def settings_panel(run: RunStarted) -> Panel:
    # Those that are off or empty would bury the rest.
    settings = {
        key: value
        for key, value in flatten({"seed": run.seed, **run.settings}).items()
        if value or key == "seed"
    }
    parts = {"Search space": flatten(run.space), "Settings": settings, "Versions": run.environment}
    body = [
        tag(
            "details",
            tag("summary", title),
            table(
                (),
                ([short(key, 80), short(value, 120)] for key, value in list(values.items())[:_MOST_SETTINGS]),
            ),
        )
        for title, values in parts.items()
        if values
    ]
    return Panel("Set-up", "", body=body, is_wide=True)
