"""The report's first panel: the verdict, the best trial or the Pareto front."""

from __future__ import annotations

import itertools
from typing import Any

from tune.analysis.edges import edge_notes
from tune.analysis.markup import Markup, table, tag
from tune.analysis.report import plots
from tune.analysis.report.plots import Panel, about, dots, lines, score, text
from tune.analysis.verdict import Verdict
from tune.analysis.verdict_text import cautions, explanation, figure, headline
from tune.core.pareto import pareto_front
from tune.core.ranking import Objective
from tune.core.result import ITERATION
from tune.core.standings import Leaderboard, Standing
from tune.core.state import ExperimentState
from tune.core.trial import Trial
from tune.views.leaders import searched_values
from tune.views.text import counted, short

_MOST_PARAMETERS, _MOST_OF_FRONT, _MOST_PAIRS, _MOST_DOTS = 30, 12, 6, 2000


def verdict_panel(state: ExperimentState, verdict: Verdict, best: Trial | None) -> Panel:
    panel = Panel(headline(verdict), " ".join(explanation(verdict)), [_finalists(verdict)])
    panel.cautions = cautions(verdict)
    if best is not None:
        panel.body.append(_config(state, best))
        panel.cautions += edge_notes(state, best)
    return panel


def _finalists(verdict: Verdict) -> dict[str, Any]:
    rows = list(enumerate(verdict.finalists))
    runs = [
        (value, row, f"a fresh run: {text(value)}") for row, each in rows for value in each.scores.values()
    ]
    searched = [(each.search_score, row, f"in the search: {text(each.search_score)}") for row, each in rows]
    traces = []
    for (row, each), (low, high), is_tied in zip(rows, verdict.intervals, verdict.tied, strict=True):
        colour = (
            plots.ORANGE
            if row == 0 and each.can_win
            else plots.BLUE
            if is_tied
            else plots.COLOURS[plots.STOPPED]
        )
        mean, start, end = (figure(value, high - low) for value in (each.mean, low, high))
        name = "mean, with 95% interval" if row == 0 else None
        ends = {"mode": "lines+markers", "marker": {"symbol": "line-ns-open", "size": 9, "color": colour}}
        traces.append(lines([[(low, row), (high, row)]], colour, width=3) | ends)
        traces.append(dots([(each.mean, row, f"mean {mean}<br>{start} to {end}")], colour, name, size=13))
    traces.append(dots([(x, y + 0.22, words) for x, y, words in runs], plots.MUTED, "fresh runs", size=5))
    traces.append(dots(searched, plots.INK, "score in the search", symbol="diamond-open", size=9))
    y = plots.ticks({row: each.trial.name for row, each in rows})
    return plots.figure(
        traces,
        plots.titled(verdict.objective.metric),
        y | {"range": [len(rows) - 0.4, -0.5], "showgrid": False},
        height=90 + 40 * max(len(rows), 2),
    )


def best_panel(state: ExperimentState, objective: Objective, best: Trial) -> Panel:
    assert state.run is not None
    entry, *others = Leaderboard.of(state).leaders()
    basis = f"at step {short(best.progress.scored[ITERATION])}"
    if len(entry.trials) > 1:
        basis = f"as a mean over {counted(entry.scored, 'seed')}"
    caption = f"Its {short(objective.metric)} is {short(entry.score(objective))} {basis}. "
    if state.run.mutated:
        caption += "Its config changed as it trained; this is the last."
    elif any(trial.role == "confirmation" for trial in state.trials):
        caption += "The fresh runs give no verdict on it so far."
    else:
        caption += (
            "It has not been confirmed, and the best of many scores is partly luck: "
            "“tune confirm” trains the leaders again on fresh seeds."
        )
    claim = "has the best score"
    if any(each.loss < entry.loss for each in others):
        claim = "is the best trial"
        caption += " Some trials show a better score, but from fewer steps or seeds."
    title = f"{short(best.name)} {'leads so far' if state.ended is None else claim}"
    return Panel(title, caption, body=[_config(state, best)], cautions=edge_notes(state, best))


def _config(state: ExperimentState, trial: Trial) -> Markup:
    values = list(searched_values(state, trial).items())
    items = [
        tag("div", tag("dt", short(key, 60)), tag("dd", short(value, 80)))
        for key, value in values[:_MOST_PARAMETERS]
    ]
    if len(values) > _MOST_PARAMETERS:
        items.append(tag("div", tag("dt", f"and {len(values) - _MOST_PARAMETERS} more")))
    return tag("div", tag("h3", f"Config of {short(trial.name)}"), tag("dl", *items), kind="config")


def front_panel(state: ExperimentState) -> Panel:
    assert state.run is not None
    objectives, constraints = state.objectives, state.run.constraints
    front = pareto_front(state)
    goals = ", ".join(
        f"{'lower' if each.mode == 'min' else 'higher'} {short(each.metric)}" for each in objectives
    )
    within = f", within {' and '.join(map(str, constraints))}" if constraints else ""
    shown = plots.thinned(front, _MOST_OF_FRONT)
    rows = (
        [short(row[0].trials[0].name), *map(short, map(Standing.score, row, objectives))] for row in shown
    )
    pairs = list(itertools.combinations(range(len(objectives)), 2))[:_MOST_PAIRS]
    return Panel(
        f"The Pareto front has {counted(len(front), 'trial')}",
        f"The goals are {goals}{within}. No trial beats these on one without doing worse on another."
        + (f" The table has {len(shown)} of them." if len(shown) < len(front) else ""),
        [_trade_off(state, front, first, second) for first, second in pairs],
        [table(["trial", *(short(each.metric) for each in objectives)], rows)],
    )


def _trade_off(
    state: ExperimentState, front: list[list[Standing]], first: int, second: int
) -> dict[str, Any]:
    assert state.run is not None
    x, y, constraints = state.objectives[first], state.objectives[second], state.run.constraints
    trials = plots.thinned([trial for trial in state.trials if trial.progress.scored], _MOST_DOTS)
    outside = {
        trial for trial in trials if any(bound.violation(trial.progress.latest) for bound in constraints)
    }

    def points(group: list[Trial]) -> list[tuple[float, float, str]]:
        return [(score(trial, x), score(trial, y), about(trial, *state.objectives)) for trial in group]

    groups = plots.by_fate(trial for trial in trials if trial not in outside)
    traces = [dots(points(group), plots.COLOURS[name], name, opacity=0.6) for name, group in groups.items()]
    if outside:
        broke = points([trial for trial in trials if trial in outside])
        traces.append(dots(broke, plots.COLOURS[plots.STOPPED], "breaks a constraint", symbol="x-thin-open"))
    best = [
        (row[first].score(x), row[second].score(y), about(row[0].trials[0], *state.objectives))
        for row in plots.thinned(front, _MOST_DOTS)
    ]
    if len(state.objectives) == 2:
        traces.append(lines([[point[:2] for point in best]], plots.ORANGE, width=1.5, shape="hv"))
    traces.append(dots(best, plots.ORANGE, "Pareto front", size=9))
    axes = [plots.score_axis(each, [score(trial, each) for trial in trials]) for each in (x, y)]
    for axis in axes:
        axis.pop("range", None)  # The front reaches the bad end of every objective.
    return plots.figure(traces, *axes, height=380)
