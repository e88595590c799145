"""One trial's panels: how it stands, how its config differs from others, its curves and its files."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass

from tune.analysis.report import plots
from tune.analysis.report.panels import Figure, Panel
from tune.analysis.report.rows import fate, path_of
from tune.core.ranking import Objective
from tune.core.result import ITERATION, RETURNED_NUMBER, Result, lookup, reported_values
from tune.core.trial import CAN_BE_RETRIED, Status, StopReason, Trial
from tune.dashboard import forms
from tune.dashboard.forms import Action, Field
from tune.space.values import flatten, identity_of, label
from tune.views.columns import parameter_columns
from tune.views.experiment import ExperimentView
from tune.views.text import LONGEST_VALUE, counted, duration, json_ready, short, thinned
from tune.views.timeline import Curve

_MOST_PLOTS = 12
_MOST_STEPS = 500
_MOST_ROWS = 500
_LONGEST_ERROR = 50_000
_ENDINGS: dict[StopReason | None, str] = {
    StopReason.SCHEDULER: "The scheduler stopped it for being behind.",
    StopReason.NOT_PROMOTED: "It was still paused when nothing else was left to run.",
    StopReason.TIMEOUT: "It ran into its time limit.",
    StopReason.TIME_BUDGET: "The run's time budget was spent.",
    StopReason.STOP_ALL: "A stopper ended the whole run.",
    StopReason.FAIL_FAST: "Another trial failed, and fail_fast ended the run.",
}
_ORIGINS = {"enqueued": "enqueued on request", "added": "added with its result"}


@dataclass(kw_only=True)
class TrialPanel(Panel):
    """The trial's name, how it stands and why, and the commands that may be sent about it."""

    template = "dashboard/trial.html"

    fate: str
    status: str
    facts: list[tuple[str, str]]
    actions: list[Action]


@dataclass(kw_only=True)
class TablePanel(Panel):
    """Rows of text, each cell with whether it stands out. `text` can be opened below them."""

    template = "dashboard/table.html"

    titles: list[str]
    rows: list[list[tuple[str, bool]]]
    text: tuple[str, str] | None = None


@dataclass(kw_only=True)
class TextPanel(Panel):
    """Such as a traceback. Without a text, the page fills it with the trial's output."""

    template = "dashboard/text.html"

    text: str | None


def trial_panels(
    view: ExperimentView, trial: Trial, metrics: list[str], *, may_act: bool
) -> dict[str, Panel]:
    """By name, in order. `metrics` are those that the experiment's trials have reported."""
    panels = {
        "trial": _standing(view, trial, _actions(view, trial, metrics) if may_act else []),
        "error": TextPanel("Traceback", text=trial.error[-_LONGEST_ERROR:]) if trial.error else None,
        "config": _config(view, trial),
        "curves": _curves(view, trial),
        "result": _last_result(trial),
        "output": None if trial.is_by_hand or trial.origin == "added" else TextPanel("Output", text=None),
        "checkpoints": _checkpoints(view, trial),
    }
    return {name: panel for name, panel in panels.items() if panel is not None}


def _standing(view: ExperimentView, trial: Trial, actions: list[Action]) -> TrialPanel:
    row = view.row(trial.trial_id)
    scores = [(short(goal.metric), goal.value(trial.progress.scored)) for goal in view.state.objectives]
    facts = {
        "steps": trial.progress.iteration,
        "trained for": trial.progress.seconds and duration(trial.progress.seconds),
        "attempts": trial.attempt > 1 and trial.attempt,
        "is with": row.holder,
        "ran on": not trial.is_by_hand and trial.hostname,
        "seed": str(trial.seed),
        "origin": _ORIGINS.get(trial.origin),
        "id": trial.trial_id != trial.name and trial.trial_id,
    }
    broken = [
        bound
        for bound in view.run.constraints
        if trial.is_finished and bound.violation(trial.progress.latest)
    ]
    return TrialPanel(
        short(trial.name, LONGEST_VALUE),
        trial.stop_explanation or (_ENDINGS.get(trial.stop_reason, "") if trial.is_finished else ""),
        cautions=[f"It does not meet the constraint {bound}, so it cannot win." for bound in broken],
        fate=fate(view, trial),
        status=row.status_and_role + ", the best" * (trial == view.best),
        facts=[
            *((name, short(value)) for name, value in scores if value is not None),
            *((name, short(value, 80)) for name, value in facts.items() if value),
        ],
        actions=actions,
    )


def _actions(view: ExperimentView, trial: Trial, metrics: list[str]) -> list[Action]:
    state = view.state
    path = f"trials/{trial.trial_id}"
    is_out = trial.status is Status.RUNNING and trial.lease is not None
    actions = _telling(view, trial, metrics) if is_out and trial.is_by_hand else []
    if is_out:
        text = "Take it back from whoever has it? The next to ask gets it."
        actions.append(Action("release", "Release", f"{path}/release", text, submit="Release", ends=True))
    if trial.is_finished and (trial.is_by_hand or trial.origin == "added"):
        fields = [
            *forms.metric_fields(state, metrics),
            Field("", ["correct"], {"type": "hidden", "value": "true"}),
        ]
        text = "This replaces the result that it was told."
        actions.append(
            Action("correct", "Correct", f"{path}/tell", text, fields, "Correct", takes_any_metric=True)
        )
    if trial.is_finished and trial.stop_reason in CAN_BE_RETRIED and trial.origin != "added":
        actions.append(Action("retry", "Retry", f"{path}/retry"))
    actions.append(forms.enqueue(state, trial))
    if not trial.is_finished:
        text = f"End {short(trial.name)}? Its results so far are kept."
        actions.append(Action("stop", "Stop", f"{path}/stop", text, submit="Stop the trial", ends=True))
    return actions


def _telling(view: ExperimentView, trial: Trial, metrics: list[str]) -> list[Action]:
    """The attempt is sent along, so that nothing is recorded if the trial has gone to another."""
    path = f"trials/{trial.trial_id}"
    attempt = Field("", ["attempt"], {"type": "hidden", "value": trial.attempt})
    last = [*forms.metric_fields(view.state, metrics, is_required=not trial.progress.scored), attempt]
    step = [*forms.metric_fields(view.state, metrics), attempt]
    error = [Field("What went wrong", ["error"], {"type": "text", "required": True}), attempt]
    on_the_way = "Record a result on the way. The scheduler says whether to go on."
    return [
        Action(
            "tell",
            "Tell the result",
            f"{path}/tell",
            "This ends the trial.",
            last,
            "Tell",
            is_primary=True,
            takes_any_metric=True,
        ),
        Action(
            "report", "Report a step", f"{path}/report", on_the_way, step, "Report", takes_any_metric=True
        ),
        Action(
            "fail", "It failed", f"{path}/tell", "This ends the trial as failed.", error, "Tell", ends=True
        ),
    ]


def _config(view: ExperimentView, trial: Trial) -> TablePanel:
    state = view.state
    baseline = state.baselines.config_id
    others = {
        "the best": view.best,
        "the baseline": None
        if baseline is None
        else next(each for each in state.trials if each.config_id == baseline),
    }
    rivals = {name: each for name, each in others.items() if each is not None and each != trial}
    own = flatten(trial.config)
    configs = [flatten(each.config) for each in rivals.values()]
    keys = dict.fromkeys(
        [*parameter_columns(state, [own, *configs]), *own, *(key for each in configs for key in each)]
    )

    def cell(config: dict[str, object], key: str) -> tuple[str, bool]:
        theirs, ours = (identity_of(each[key]) if key in each else None for each in (config, own))
        return label(config[key])[:LONGEST_VALUE] if key in config else "not used", theirs != ours

    rows = [[(key, False), *(cell(config, key) for config in (own, *configs))] for key in keys]
    differences = [
        f"It differs from {name} in {counted(count, 'value')}." if count else f"It has the config of {name}."
        for place, name in enumerate(rivals, 2)
        for count in [sum(row[place][1] for row in rows)]
    ]
    return TablePanel(
        "Config",
        " ".join(differences),
        titles=["", "this trial", *(f"{name}, {short(each.name)}" for name, each in rivals.items())],
        rows=rows[:_MOST_ROWS],
        text=("As JSON", json.dumps(json_ready(trial.config), indent=2, ensure_ascii=False)),
    )


def _values(result: Result) -> dict[str, object]:
    values = reported_values(result)
    return {key: value for key, value in values.items() if key != RETURNED_NUMBER or len(values) == 1}


def _curves(view: ExperimentView, trial: Trial) -> Panel | None:
    if trial.progress.results < 2:
        return None
    results = view.state.results_of(trial)
    goals = {goal.metric: goal for goal in view.state.objectives}
    numeric = [key for key, value in _values(trial.progress.latest).items() if isinstance(value, int | float)]
    names = [*dict.fromkeys([*goals, *numeric])]
    figures = [
        _curve(view, trial, goals.get(name, Objective(name, "max")), results) for name in names[:_MOST_PLOTS]
    ]
    caption = f"These are the first {_MOST_PLOTS} of {len(names)} metrics." * (len(names) > _MOST_PLOTS)
    return Panel("Curves", caption, figures) if figures else None


def _curve(view: ExperimentView, trial: Trial, objective: Objective, results: Sequence[Result]) -> Figure:
    curve = Curve()
    for index, result in enumerate(results):
        if (value := objective.value(result)) is not None:
            curve.add(index, result, value)
    drawn = [(curve, plots.BLUE, "this trial")]
    if (best := view.best) and best != trial and objective.metric in view.timeline.curves:
        drawn.insert(0, (view.timeline.curves[objective.metric][best.trial_id], plots.ORANGE, "the best"))
    traces = [
        plots.lines([zip(*path_of(each, _MOST_STEPS), strict=True)], colour, name, width=2)
        | {"mode": "lines+markers" if len(each.steps) <= 40 else "lines", "hoverinfo": "x+y"}
        for each, colour, name in drawn
    ]
    values = [value for each, *_ in drawn for value in thinned(each.values, _MOST_STEPS)]
    y = plots.score_axis(objective, values, cuts=False)
    return plots.figure(traces, plots.titled("step"), y, height=230, showlegend=len(traces) > 1)


def _last_result(trial: Trial) -> TablePanel | None:
    values = [*_values(trial.progress.latest).items()][:_MOST_ROWS]
    rows = [[(key, False), (label(value)[:LONGEST_VALUE], False)] for key, value in values]
    return TablePanel("Latest results", titles=[], rows=rows) if rows else None


def _checkpoints(view: ExperimentView, trial: Trial) -> TablePanel | None:
    if not (points := view.state.checkpoints(trial.trial_id)):
        return None
    keys = [ITERATION, *(goal.metric for goal in view.state.objectives)]
    cells = [
        [
            *(short(lookup(point.metrics, key, "")) for key in keys),
            point.path + " (taken over from another trial)" * point.borrowed,
        ]
        for point in reversed(points[-_MOST_ROWS:])
    ]
    return TablePanel(
        "Checkpoints",
        f"{counted(len(points), 'checkpoint')}, in {view.state.path}",
        titles=["step", *keys[1:], "folder"],
        rows=[[(text, False) for text in row] for row in cells],
    )
