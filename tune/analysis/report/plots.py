"""What the report's plots share. A figure is plain data for plotly.js."""

from __future__ import annotations

import html
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tune.analysis.report.panels import Figure
from tune.core.ranking import Objective
from tune.core.trial import FULLY_TRAINED, Status, Trial
from tune.views.text import short

Trace = dict[str, Any]

INK = "#1c2433"
MUTED = "#667085"
GREY = "#a9b2c3"
_GRID = "#eceff4"
BLUE = "#2f6bd8"
ORANGE = "#e8710a"
FULL = "trained in full"
STOPPED = "stopped early"
FAILED = "failed"
_UNFINISHED = "unfinished"
_FRESH = "on fresh seeds"
COLOURS = {STOPPED: GREY, _UNFINISHED: "#12a594", FULL: BLUE, _FRESH: "#8e5bd4", FAILED: "#d92d3f"}
"""In the order of drawing."""
SHADES = ("#dde3ec", "#c3d0e6", "#9db8e6", "#6494e2", "#2f6bd8", "#173f8f")
"""From worst to best."""


def figure(traces: Iterable[Trace], x: dict[str, Any], y: dict[str, Any], **layout: Any) -> Figure:
    """The traces on these axes, in the report's style."""
    style = {"gridcolor": _GRID, "zeroline": False, "automargin": True, "ticklabelstandoff": 4}
    return {
        "data": list(traces),
        "layout": {
            "height": 290,
            "margin": {"l": 8, "r": 12, "t": 24, "b": 8},
            "font": {
                "family": "-apple-system, 'Segoe UI', Roboto, Arial, sans-serif",
                "size": 12,
                "color": MUTED,
            },
            "hovermode": "closest",
            "hoverlabel": {"bgcolor": "white", "bordercolor": _GRID, "font": {"color": INK}, "align": "left"},
            "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "font": {"size": 11}},
            "xaxis": style | x,
            "yaxis": style | y,
            **layout,
        },
    }


def text(value: Any, width: int = 40) -> str:
    """plotly reads tags and entities in every label, so users' text is escaped for it too."""
    return html.escape(short(value, width), quote=False)


def titled(title: str, **axis: Any) -> dict[str, Any]:
    """An axis with this title."""
    return {"title": {"text": text(title, 60), "standoff": 8, "font": {"size": 12}}, **axis}


def ticks(labels: dict[float, str]) -> dict[str, Any]:
    """An axis with these labels, by their positions."""
    return {"tickvals": list(labels), "ticktext": [text(each) for each in labels.values()]}


def numbers(values: Iterable[float | None]) -> list[float | None]:
    """Rounded, to keep the file small. What cannot be drawn becomes a gap."""
    return [None if value is None or not abs(value) < 1e300 else float(f"{value:.7g}") for value in values]


def dots(
    points: Sequence[tuple[float, float, str]], colour: str, name: str | None = None, **marker: Any
) -> Trace:
    """Each point's third part is its hover text, already escaped."""
    return {
        "mode": "markers",
        "x": numbers(point[0] for point in points),
        "y": numbers(point[1] for point in points),
        "hovertext": [point[2] for point in points],
        "hoverinfo": "text",
        "marker": {"color": colour, "size": 7 if len(points) < 300 else 4, **marker},
        "name": name,
        "showlegend": name is not None,
    }


def lines(
    paths: Iterable[Iterable[tuple[float, float]]], colour: str, name: str | None = None, **line: Any
) -> Trace:
    """Many paths as one trace, which draws far faster than a trace for each."""
    points = [point for path in paths for point in (*path, (None, None))]
    return {
        "mode": "lines",
        "x": numbers(point[0] for point in points),
        "y": numbers(point[1] for point in points),
        "hoverinfo": "skip",
        "line": {"color": colour, "width": 1, **line},
        "name": name,
        "showlegend": name is not None and bool(points),
    }


def fate(trial: Trial) -> str:
    """How the trial ended, as a key of `COLOURS`."""
    if trial.status is Status.ERROR:
        return FAILED
    if trial.role == "confirmation":
        return _FRESH
    return FULL if trial.stop_reason in FULLY_TRAINED else STOPPED if trial.is_finished else _UNFINISHED


def by_fate(trials: Iterable[Trial]) -> dict[str, list[Trial]]:
    """In the order of drawing, without empty groups."""
    groups: dict[str, list[Trial]] = {name: [] for name in COLOURS}
    for trial in trials:
        groups[fate(trial)].append(trial)
    return {name: group for name, group in groups.items() if group}


def score(trial: Trial, objective: Objective) -> float:
    """NaN if it has none, which leaves a gap in a plot."""
    value = objective.value(trial.progress.scored)
    return math.nan if value is None else value


def about(trial: Trial, *objectives: Objective) -> str:
    """A trial's hover text."""
    scores = (f"{text(objective.metric)}: {text(score(trial, objective))}" for objective in objectives)
    return "<br>".join(
        [f"<b>{text(trial.name)}</b>", *scores, f"{fate(trial)}, step {trial.progress.iteration}"]
    )


def log_scale(lowest: float, highest: float) -> dict[str, Any]:
    """With ticks that read as plain numbers."""
    powers = range(math.floor(math.log10(lowest)), math.ceil(math.log10(highest)) + 1)
    if len(powers) > 8:
        return {"type": "log"}
    digits = (1, 2, 5) if highest < 300 * lowest else (1,)
    marks = [digit * 10.0**power for power in powers for digit in digits]
    return {"type": "log", **ticks({mark: f"{mark:g}" for mark in marks})}


def score_axis(objective: Objective, values: Iterable[float]) -> dict[str, Any]:
    """Logarithmic over a wide range, and cut short of diverged trials, which would flatten all the others."""
    drawn = np.array([value for value in values if abs(value) < 1e300], dtype=float)
    axis = titled(objective.metric)
    if not len(drawn):
        return axis
    if objective.mode == "min" and drawn.min() > 0 and np.quantile(drawn, 0.95) > 8 * drawn.min():
        axis |= log_scale(drawn.min(), drawn.max())
        drawn = np.log10(drawn)
    sign = 1 if objective.mode == "min" else -1
    losses = sign * drawn
    best = losses.min()
    usual = np.quantile(losses, 0.85)
    worst = losses[losses <= usual + 4 * (usual - best)].max()
    if best < worst < losses.max():
        margin = 0.06 * (worst - best)
        axis["range"] = sorted([float(sign * (best - margin)), float(sign * (worst + margin))])
    return axis
