"""The report's first panel: the verdict, the best trial or the Pareto front."""

from __future__ import annotations

import itertools

from tune.analysis.advice import advice_on
from tune.analysis.baseline_text import baseline_explanation, baseline_headline
from tune.analysis.report import plots
from tune.analysis.report.panels import Figure, FrontPanel, ShownConfig, WinnerPanel
from tune.analysis.report.plots import about, dots, lines, score, text
from tune.analysis.verdict_text import cautions, explanation, figure, headline, name_of
from tune.core.result import ITERATION
from tune.core.standings import Standing
from tune.core.trial import Trial
from tune.space.values import flatten
from tune.views.baseline import Comparison, Outcome
from tune.views.columns import parameter_columns
from tune.views.experiment import ExperimentView
from tune.views.text import counted, short, thinned
from tune.views.verdict import Verdict

_MOST_PARAMETERS = 30
_MOST_OF_FRONT = 12
_MOST_PAIRS = 6
_MOST_DOTS = 2000


def verdict_panel(view: ExperimentView, verdict: Verdict) -> WinnerPanel:
    """The finalists' fresh runs, and the config of whichever trial is best."""
    return WinnerPanel(
        headline(verdict),
        " ".join(explanation(verdict)),
        [_finalists(verdict)],
        cautions(verdict) + advice_on(view),
        config=_config(view, view.best) if view.best else None,
    )


def baseline_panel(view: ExperimentView, found: Comparison) -> WinnerPanel:
    """Whether tuning beat the baseline, with the baseline's config."""
    return WinnerPanel(
        baseline_headline(view, found),
        " ".join(baseline_explanation(view, found)),
        [_gains(found)] if found.gains else [],
        config=_config(view, found.baseline),
    )


def _gains(found: Comparison) -> Figure:
    low, high = found.interval
    colour = plots.ORANGE if found.outcome is Outcome.BETTER else plots.BLUE
    mean = (found.gain, 0, f"mean gain: {text(found.gain)}")
    each = [(gain, 0.3, f"on a fresh seed: {text(gain)}") for gain in found.gains.values()]
    searched = (found.search_gain, 0, f"in the search: {text(found.search_gain)}")
    traces = [
        lines([[(0, -1), (0, 1)]], plots.GREY, dash="dot"),
        lines([[(low, 0), (high, 0)]], colour, width=3),
        dots([mean], colour, "mean, with 95% interval" if low < high else "mean", size=13),
        dots(each, plots.MUTED, "fresh seeds", size=5),
        dots([searched], plots.INK, "gain in the search", symbol="diamond-open", size=9),
    ]
    x = plots.titled(f"gain in {short(found.objective.metric)} over the baseline")
    return plots.figure(traces, x, {"range": [1, -1], "visible": False}, height=170)


def _finalists(verdict: Verdict) -> Figure:
    rows = list(enumerate(verdict.finalists))
    runs = [
        (value, row + 0.22, f"a fresh run: {text(value)}")
        for row, each in rows
        for value in each.scores.values()
    ]
    searched = [(each.search_score, row, f"in the search: {text(each.search_score)}") for row, each in rows]
    traces = []
    for (row, each), (low, high), is_tied in zip(rows, verdict.intervals, verdict.tied, strict=True):
        colour = plots.ORANGE if row == 0 and each.can_win else plots.BLUE if is_tied else plots.GREY
        mean, start, end = (figure(value, high - low) for value in (each.mean, low, high))
        name = "mean, with 95% interval" if row == 0 else None
        ends = {"mode": "lines+markers", "marker": {"symbol": "line-ns-open", "size": 9, "color": colour}}
        traces += [
            lines([[(low, row), (high, row)]], colour, width=3) | ends,
            dots([(each.mean, row, f"mean {mean}<br>{start} to {end}")], colour, name, size=13),
        ]
    traces += [
        dots(runs, plots.MUTED, "fresh runs", size=5),
        dots(searched, plots.INK, "score in the search", symbol="diamond-open", size=9),
    ]
    y = plots.ticks({row: name_of(each) for row, each in rows})
    return plots.figure(
        traces,
        plots.titled(verdict.objective.metric),
        y | {"range": [len(rows) - 0.4, -0.5], "showgrid": False},
        height=90 + 40 * max(len(rows), 2),
    )


def best_panel(view: ExperimentView, best: Trial) -> WinnerPanel:
    """The search's best trial, and how far its score can be trusted."""
    objective = view.board.objective
    entry, *others = view.board.leaders()
    basis = (
        f"as a mean over {counted(entry.scored, 'seed')}"
        if len(entry.trials) > 1
        else f"at step {short(best.progress.scored[ITERATION])}"
    )
    caption = f"Its {short(objective.metric)} is {short(entry.score(objective))} {basis}. "
    if view.run.mutated:
        caption += "Its config changed as it trained; this is the last."
    elif view.fresh_runs:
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
    title = f"{short(best.name)} {'leads so far' if view.state.ended is None else claim}"
    return WinnerPanel(title, caption, cautions=advice_on(view), config=_config(view, best))


def _config(view: ExperimentView, trial: Trial) -> ShownConfig:
    config = flatten(trial.config)
    values = [(short(key, 60), short(config[key], 80)) for key in parameter_columns(view.state, [config])]
    name = short(trial.name) + " (baseline)" * (trial.config_id == view.state.baselines.config_id)
    return ShownConfig(name, values[:_MOST_PARAMETERS], len(values[_MOST_PARAMETERS:]))


def front_panel(view: ExperimentView) -> FrontPanel:
    """The Pareto front, with a plot for each pair of objectives."""
    objectives = view.state.objectives
    goals = ", ".join(
        f"{'lower' if each.mode == 'min' else 'higher'} {short(each.metric)}" for each in objectives
    )
    within = f", within {' and '.join(map(str, view.run.constraints))}" if view.run.constraints else ""
    shown = thinned(view.front, _MOST_OF_FRONT)
    pairs = list(itertools.combinations(range(len(objectives)), 2))[:_MOST_PAIRS]
    return FrontPanel(
        f"The Pareto front has {counted(len(view.front), 'trial')}",
        f"The goals are {goals}{within}. No trial beats these on one without doing worse on another."
        + (f" The table has {len(shown)} of them." if len(shown) < len(view.front) else ""),
        [_trade_off(view, first, second) for first, second in pairs],
        titles=["trial", *(short(each.metric) for each in objectives)],
        rows=[
            [short(row[0].trials[0].name), *map(short, map(Standing.score, row, objectives))] for row in shown
        ],
    )


def _trade_off(view: ExperimentView, first: int, second: int) -> Figure:
    x = view.state.objectives[first]
    y = view.state.objectives[second]
    trials = thinned([trial for trial in view.state.trials if trial.progress.scored], _MOST_DOTS)
    outside = dict.fromkeys(
        trial
        for trial in trials
        if any(bound.violation(trial.progress.latest) for bound in view.run.constraints)
    )

    def points(group: list[Trial]) -> list[tuple[float, float, str]]:
        return [(score(trial, x), score(trial, y), about(trial, *view.state.objectives)) for trial in group]

    groups = plots.by_fate(trial for trial in trials if trial not in outside)
    traces = [dots(points(group), plots.COLOURS[name], name, opacity=0.6) for name, group in groups.items()]
    if outside:
        traces.append(dots(points(list(outside)), plots.GREY, "breaks a constraint", symbol="x-thin-open"))
    best = [
        (row[first].score(x), row[second].score(y), about(row[0].trials[0], *view.state.objectives))
        for row in thinned(view.front, _MOST_DOTS)
    ]
    if len(view.state.objectives) == 2:
        traces.append(lines([[point[:2] for point in best]], plots.ORANGE, width=1.5, shape="hv"))
    traces.append(dots(best, plots.ORANGE, "Pareto front", size=9))
    axes = [plots.score_axis(each, [score(trial, each) for trial in trials]) for each in (x, y)]
    for axis in axes:
        axis.pop("range", None)  # The front reaches the bad end of every objective.
    return plots.figure(traces, *axes, height=380)
