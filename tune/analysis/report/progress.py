"""Panels about time: the best score so far, learning curves, and the workers."""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterator

from tune.analysis.report import plots
from tune.analysis.report.panels import Panel
from tune.analysis.report.plots import COLOURS, about, by_fate, dots, lines, score, text
from tune.core.ranking import Objective
from tune.core.standings import Leaderboard, Standing
from tune.core.trial import Trial
from tune.views.experiment import ExperimentView
from tune.views.text import counted, duration, short, thinned
from tune.views.timeline import Curve, Span

_MOST_DOTS = 2000
_MOST_CURVES = 300
_MOST_STEPS = 80
_MOST_SPANS = 20_000


def _clock(seconds: float) -> tuple[float, str]:
    return (1, "seconds") if seconds < 300 else (60, "minutes") if seconds < 5 * 3600 else (3600, "hours")


def _contenders(view: ExperimentView, objective: Objective) -> list[Standing]:
    """The winner and the configs that it may be compared with, so that the line ends at the winner."""
    leaders = Leaderboard.of(view.state, objective).leaders()
    finished = [entry for entry in leaders[1:] if entry.is_final]
    alike = finished if finished or any(entry.is_final for entry in leaders[:1]) else leaders[1:]
    return leaders[:1] + [entry for entry in alike if entry.scored == leaders[0].scored]


def _improvements(view: ExperimentView, objective: Objective) -> Iterator[tuple[float, float]]:
    """The time and the score of each contender that beat all before it."""
    timed = [
        (max(view.timeline.scored_at[trial.trial_id] for trial in entry.trials), entry)
        for entry in _contenders(view, objective)
    ]
    least = math.inf
    for time, entry in sorted(timed, key=lambda pair: pair[0]):
        if entry.loss < least:
            least = entry.loss
            yield time, entry.score(objective)


def best_over_time(view: ExperimentView, objective: Objective) -> Panel:
    """Each trial's score when it got it, and a line of the best so far."""
    unit, unit_name = _clock(view.timeline.seconds)
    trials = [trial for trial in view.state.trials if trial.role == "search" and trial.progress.scored]
    # Under population based training, trials all end together, and the best improves as they train.
    scores = (
        view.timeline.improvements[objective.metric]
        if view.run.mutated
        else list(_improvements(view, objective))
    )
    end = max((view.timeline.scored_at[trial.trial_id] for trial in trials), default=0)
    path = thinned([*scores, *((end, value) for _, value in scores[-1:])], _MOST_DOTS)
    shown = thinned(trials, _MOST_DOTS)
    traces = [
        dots(
            [
                (
                    view.timeline.scored_at[trial.trial_id] / unit,
                    score(trial, objective),
                    about(trial, objective),
                )
                for trial in group
            ],
            COLOURS[name],
            name,
            opacity=0.8,
        )
        for name, group in by_fate(shown).items()
    ]
    steps = [(time / unit, value) for time, value in path]
    traces.append(lines([steps], plots.ORANGE, "best so far", width=2, shape="hv"))
    y = plots.score_axis(
        objective, [*(score(trial, objective) for trial in shown), *(value for _, value in path)]
    )
    return Panel(
        f"Best {short(objective.metric)} over time",
        f"Each dot is a trial's last score.{_sampled(len(shown), len(trials))}",
        [plots.figure(traces, plots.titled(unit_name, rangemode="tozero"), y)],
        is_wide=False,
    )


def _sampled(shown: int, count: int) -> str:
    return f" {shown:,} of {count:,} are drawn." if shown < count else ""


def learning_curves(view: ExperimentView, ranked: list[Trial], objective: Objective) -> Panel | None:
    """None if no score changed as its trial went on."""
    curves = view.timeline.curves[objective.metric]
    best = view.best
    trials = [
        trial
        for trial in ranked
        if curves[trial.trial_id].values and (trial.role == "search" or trial == best)
    ]
    leaders = _MOST_CURVES // 10
    shown = [*trials[:leaders], *thinned(trials[leaders:], _MOST_CURVES - leaders)]
    if all(len(set(curves[trial.trial_id].values)) <= 1 for trial in shown):
        return None
    paths = {trial: _path(curves[trial.trial_id]) for trial in shown}
    traces = []
    groups = by_fate(trial for trial in shown if trial != best)
    for name, group in groups.items():
        ends = [(*paths[trial][-1], about(trial, objective)) for trial in group]
        is_cut = name in (plots.STOPPED, plots.FAILED)
        together = {"legendgroup": name, "opacity": 0.75}
        traces += [
            lines(map(paths.__getitem__, group), COLOURS[name]) | together,
            dots(ends, COLOURS[name], name, size=6, symbol="x" if is_cut else "circle") | together,
        ]
    if best is not None and best in paths:
        traces += [
            lines([paths[best]], plots.ORANGE, text(best.name), width=2.5),
            dots([(*paths[best][-1], about(best, objective))], plots.ORANGE),
        ]
    y = plots.score_axis(objective, [value for path in paths.values() for _, value in path])
    caption = (
        "A cross marks where a trial was stopped." if plots.STOPPED in groups else "One line for each trial."
    )
    return Panel(
        "Learning curves"
        if len(view.timeline.curves) == 1
        else f"Learning curves of {short(objective.metric)}",
        caption + _sampled(len(shown), len(trials)),
        [plots.figure(traces, plots.titled("step"), y)],
        is_wide=False,
    )


def _path(curve: Curve) -> list[tuple[float, float]]:
    path: list[tuple[float, float]] = []
    for index in thinned(range(len(curve.steps)), _MOST_STEPS):
        if path and curve.steps[index] <= path[-1][0]:  # A clone went back to its donor's step.
            path.append((curve.steps[index], math.nan))
        path.append((curve.steps[index], curve.values[index]))
    return path


def workers_panel(view: ExperimentView) -> Panel | None:
    """Which trial each worker ran, and when. None if none has started."""
    if not view.timeline.spans:
        return None
    unit, unit_name = _clock(view.timeline.seconds)
    lanes = _lanes(view.timeline.spans)
    workers = max(lanes)
    shown = min(len(lanes), _MOST_SPANS)
    height = min(max(90 + 22 * workers, 150), 420)
    groups: dict[str, list[tuple[Span, int]]] = {name: [] for name in COLOURS}
    for span, lane in zip(view.timeline.spans[:shown], lanes, strict=False):
        groups[plots.fate(view.state[span.trial_id])].append((span, lane))
    traces = []
    for name, group in groups.items():
        if group and shown > _MOST_DOTS:
            paths = ([(span.start / unit, lane), (span.end / unit, lane)] for span, lane in group)
            traces.append(
                lines(paths, COLOURS[name], name, width=min(max(0.7 * (height - 90) / workers, 1), 14))
            )
        elif group:
            traces.append(
                {
                    "type": "bar",
                    "orientation": "h",
                    "name": name,
                    "showlegend": True,
                    "y": [lane for _, lane in group],
                    "base": plots.numbers(span.start / unit for span, _ in group),
                    "x": plots.numbers((span.end - span.start) / unit for span, _ in group),
                    "width": 0.7,
                    "marker": {
                        "color": COLOURS[name],
                        "line": {"color": "white", "width": 0.6 * (workers < 40)},
                    },
                    "hoverinfo": "text",
                    "hovertext": [
                        f"{about(view.state[span.trial_id])}<br>{duration(span.end - span.start)}"
                        for span, _ in group
                    ],
                }
            )
    busy = sum(span.end - span.start for span in view.timeline.spans) / (workers * view.timeline.seconds or 1)
    first = f" The first {shown:,} of {len(lanes):,} starts are drawn." if shown < len(lanes) else ""
    y = plots.titled("worker", range=[workers + 0.6, 0.4], showgrid=False, dtick=math.ceil(workers / 10))
    return Panel(
        "Workers",
        f"Up to {counted(workers, 'trial')} ran at once. Workers were busy {busy:.0%} of the time.{first}",
        [plots.figure(traces, plots.titled(unit_name), y, height=height, barmode="overlay")],
    )


def _lanes(spans: list[Span]) -> list[int]:
    """The lowest lane that is free at each start, from 1. Process ids would give each trial its own."""
    free: list[int] = []
    busy: list[tuple[float, int]] = []
    lanes = []
    for span in spans:
        while busy and busy[0][0] <= span.start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lanes.append(heapq.heappop(free) if free else len(busy) + 1)
        heapq.heappush(busy, (span.end, lanes[-1]))
    return lanes
