"""Panels about the parameters: their importance, their effects, and all of them side by side."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tune.analysis.axes import Array, Axis
from tune.analysis.importance import Importance, RankedConfigs
from tune.analysis.report import plots
from tune.analysis.report.panels import Panel
from tune.analysis.report.plots import Trace, about, dots, lines, score, text
from tune.core.ranking import Objective
from tune.core.trial import Trial
from tune.views.text import counted, short, thinned

_MOST_BARS = 20
_MOST_EFFECTS = 12
_MOST_AXES = 10
_MOST_DOTS = 500
_MOST_LINES = 200
_MOST_TICKS = 12
_UNUSED = -0.1


def by_importance(found: Importance) -> list[int]:
    """The numbers of the axes."""
    return list(map(int, np.argsort(-found.shares[:, 0], kind="stable")))


def importance_panel(configs: RankedConfigs, found: Importance, suffix: str) -> Panel:
    """Each parameter's share as a bar. `suffix` names the objective, if there are several."""
    panel = Panel(f"What mattered{suffix}", "", cautions=found.notes, is_wide=False)
    if not found.effects:
        return panel
    order = by_importance(found)[:_MOST_BARS]
    shares, lows, highs = found.shares[order].T
    bars = {
        "type": "bar",
        "orientation": "h",
        "y": list(range(len(order))),
        "x": plots.numbers(shares),
        "width": 0.6,
        "marker": {"color": plots.GREY if found.doubts else plots.SHADES[3]},
        "error_x": {"array": plots.numbers(highs - shares), "arrayminus": plots.numbers(shares - lows)}
        | {"symmetric": False, "color": plots.INK, "thickness": 1.2, "width": 3},
        "hoverinfo": "text",
        "hovertext": [f"{share:.0%} ({low:.0%} to {high:.0%})" for share, low, high in found.shares[order]],
    }
    y = plots.ticks({row: short(found.axes[number].name, 28) for row, number in enumerate(order)})
    x = plots.titled("share of the variation in rank", tickformat=".0%", rangemode="tozero")
    y |= {"autorange": "reversed", "showgrid": False}
    panel.figures = [plots.figure([bars], x, y, height=max(290, 80 + 22 * len(order)))]
    panel.caption = (
        f"With 95% intervals, from {counted(found.used, 'config')}. Held-out R² is {found.held_out_r2:.2f}."
    )
    if 2 * sum(plots.fate(trial) == plots.STOPPED for trial in configs.trials) > len(configs.trials):
        panel.caption += " Most were stopped, so it says most about early training."
    return panel


def effects_panel(
    configs: RankedConfigs, found: Importance, objective: Objective, best: Trial | None, suffix: str
) -> Panel:
    """A plot of the scores against each parameter, the most important first."""
    scores = np.array([score(trial, objective) for trial in configs.trials], dtype=float)
    is_drawn = np.isfinite(scores)
    # An early score is not comparable with a final one, but their ranks are.
    shows_scores = is_drawn.any() and all(plots.fate(trial) == plots.FULL for trial in configs.trials)
    heights = scores if shows_scores else configs.merits
    y = (
        plots.score_axis(objective, scores)
        if shows_scores
        else plots.titled("better than", tickformat=".0%", range=[-0.05, 1.05])
    )
    rows = thinned(np.argsort(configs.merits).tolist(), _MOST_DOTS)
    order = by_importance(found)[:_MOST_EFFECTS]
    figures = []
    for number in order:
        axis = configs.axes[number]
        traces = []
        if found.effects and not found.doubts:
            grid, curve = found.effects[number]
            if shows_scores:
                ascending = np.sort(scores[is_drawn])[:: -1 if objective.mode == "min" else 1]
                curve = np.interp(curve, np.sort(configs.merits[is_drawn]), ascending)
            traces = _effect(axis, grid, curve)
        spread = 0.3 / len(axis.ticks) if axis.is_discrete else 0
        groups: dict[str, list[tuple[float, float, str]]] = {
            colour: [] for colour in (*plots.COLOURS.values(), plots.ORANGE)
        }
        for row in rows:
            trial = configs.trials[row]
            aside = spread * (row * 0.618 % 1 - 0.5)  # Keeps the dots of one option apart.
            colour = plots.ORANGE if _is_best(trial, best) else plots.COLOURS[plots.fate(trial)]
            groups[colour].append((axis.places[row] + aside, heights[row], about(trial, objective)))
        marks = [
            dots(
                points,
                colour,
                size=9 if colour == plots.ORANGE else 5,
                opacity=1 if colour == plots.ORANGE else 0.55,
            )
            for colour, points in groups.items()
            if points
        ]
        x = plots.titled(axis.name, range=[-0.04, 1.04], showgrid=False, **plots.ticks(axis.ticks))
        figures.append(plots.figure([*marks, *traces], x, y, height=220))
    caption = "Each dot is a config" + ("." if shows_scores else ", placed by how many others it beat.")
    if found.effects and not found.doubts:
        caption += " In black is the estimate, and its 95% interval, with other parameters drawn at random."
    if len(order) < len(configs.axes):
        caption += f" These are the first {len(order)} of {len(configs.axes)} parameters."
    return Panel(f"Each parameter's effect{suffix}", caption + _without_baseline(configs), figures)


def _without_baseline(configs: RankedConfigs) -> str:
    return " The baseline lies outside the ranges, so it is not drawn." if configs.omits_baseline else ""


def _is_best(trial: Trial, best: Trial | None) -> bool:
    return best is not None and trial.config_id == best.config_id


def _effect(axis: Axis, grid: Array, curve: Array) -> list[Trace]:
    means, lows, highs = curve
    if axis.categories:
        ranges = ([(place, low), (place, high)] for place, low, high in zip(grid, lows, highs, strict=True))
        points = [(place, mean, "estimate") for place, mean in zip(grid, means, strict=True)]
        return [lines(ranges, plots.INK, width=2), dots(points, plots.INK, symbol="square")]
    outline = [*zip(grid, lows, strict=True), *zip(grid[::-1], highs[::-1], strict=True)]
    band = lines([outline], plots.INK, width=0) | {"fill": "toself", "fillcolor": "rgba(28,36,51,0.1)"}
    return [band, lines([zip(grid, means, strict=True)], plots.INK, width=2)]


def parallel_panel(
    configs: RankedConfigs, order: list[int], objective: Objective, best: Trial | None
) -> Panel:
    """Drawn with ordinary lines: plotly's own parallel coordinates need WebGL, which many viewers lack."""
    axes = [configs.axes[number] for number in order[:_MOST_AXES]]
    worst_first = np.argsort(configs.merits).tolist()
    worst_first.sort(key=lambda row: _is_best(configs.trials[row], best))
    leaders = _MOST_LINES // 10
    rows = [*thinned(worst_first[:-leaders], _MOST_LINES - leaders), *worst_first[-leaders:]]
    traces = []
    for row in rows:
        trial = configs.trials[row]
        merit = float(configs.merits[row])
        places = [_UNUSED if math.isnan(axis.places[row]) else axis.places[row] for axis in axes]
        colour = (
            plots.ORANGE
            if _is_best(trial, best)
            else plots.SHADES[min(int(merit**2 * len(plots.SHADES)), len(plots.SHADES) - 1)]
        )
        traces.append(
            {
                "mode": "lines+markers",
                "y": plots.numbers([*places, merit]),
                "line": {"color": colour, "width": 3 if colour == plots.ORANGE else 1.1},
                "marker": {"size": 3},
                "hoverinfo": "text",
                "hovertext": about(trial, objective),
                "showlegend": False,
            }
        )
    scales = [
        dict(thinned(list(axis.ticks.items()), _MOST_TICKS))
        | ({_UNUSED: "not used"} if np.isnan(axis.places).any() else {})
        for axis in axes
    ]
    scales.append({0: "worst", 0.5: "median", 1: "best"})
    names = [*(short(axis.name, 22) for axis in axes), f"rank by {short(objective.metric, 16)}"]
    x = plots.ticks(dict(enumerate(names))) | {
        "side": "top",
        "gridcolor": plots.MUTED,
        "range": [-0.4, len(axes) + 0.3],
    }
    y = {"visible": False, "range": [min(min(scale) for scale in scales) - 0.05, 1.05]}
    labels = [
        _label(column, place, label) for column, scale in enumerate(scales) for place, label in scale.items()
    ]
    figure = plots.figure(traces, x, y, height=360, annotations=labels, dragmode="select", meta="brush")
    drawn = f" {len(rows)} of {len(worst_first):,} are drawn." if len(rows) < len(worst_first) else ""
    caption = (
        f"One line for each config; darker is better. Drag a box over an axis to follow its lines.{drawn}"
    )
    return Panel("Parallel coordinates", caption + _without_baseline(configs), [figure])


def _label(column: int, place: float, label: str) -> dict[str, Any]:
    style = {"showarrow": False, "xanchor": "right", "xshift": -3, "bgcolor": "rgba(255,255,255,0.8)"}
    return {"x": column, "y": place, "text": text(label), "font": {"size": 11, "color": plots.INK}, **style}
