"""Notices when the best value of a parameter lies at the edge of its range, and not by chance."""

from __future__ import annotations

import math
from collections import Counter
from typing import NamedTuple

from tune.analysis.thinning import Thinning, thinning_of
from tune.space.domains import Choice, Numeric, Rounded, Stepped
from tune.space.paths import value_at
from tune.space.space import Parameter, Point, Space
from tune.space.values import are_numbers
from tune.views.experiment import ExperimentView
from tune.views.text import short

_EDGE = 0.1
"""The share of a range that counts as its edge."""
_FALSE_ALARMS = 0.05
"""The share of runs on pure noise in which some parameter's trend would pass by chance."""
_LEAST_OUTER_TREND = 1.0
"""In standard errors. A best value inside the range gives a trend too, but one that turns before the edge."""
_LEAST_VALUES = 3
_MOST_CONFIGS = 500
_MOST_CATEGORIES = 20


def edge_notes(view: ExperimentView, thinning: Thinning | None = None) -> list[str]:
    """A sentence for each such parameter, with the wider range to try. `thinning` saves reading it again."""
    if (best := view.best) is None or view.run.mutated:
        return []
    space = Space(view.run.space)
    point = space.encode(best.config)
    ranged = [each for each in space.parameters if each.name in point and _has_edges(each.domain)]
    places = {each.name: _place(each.domain, point[each.name]) for each in ranged}
    advice = [
        (each, wider)
        for each in ranged
        if max(places[each.name], 1 - places[each.name]) >= 1 - _EDGE
        and (wider := _wider(each.domain, places[each.name] > 0.5))
    ]
    if not advice:
        return []
    finished = [each for each in view.board.leaders() if each.is_final]
    finished = finished[:: len(finished) // _MOST_CONFIGS + 1]
    finals = [(space.encode(each.trials[0].config), each.loss) for each in finished]
    scores = finals
    if thinning := thinning or thinning_of(view, view.board.objective):
        if thinning.crossing:
            return []
        # To finish, a trial had to beat those before it, early and late. So among those that did, whatever
        # starts faster would seem to end better. All trials are evidence instead, each as far as it came.
        scores = _earned_ranks(space, thinning)
    edges = 2 * len(ranged)
    return [
        f"The best {short(parameter.name)}, {short(value_at(best.config, parameter.path))}, is at the "
        f"{'upper' if places[parameter.name] > 0.5 else 'lower'} edge of its range. Try {wider}."
        for parameter, wider in advice
        if _is_best_only_at(edge := _Edge(parameter, places[parameter.name] > 0.5), finals)
        and _improves_to_edge(space, edge, scores, edges)
        and (thinning is None or _lasts(space, edge, thinning))
    ]


class _Edge(NamedTuple):
    parameter: Parameter
    is_upper: bool

    def nearness(self, point: Point) -> float:
        """1 at this edge and 0 at the other. NaN where the parameter is not in use."""
        if self.parameter.name not in point:
            return math.nan
        place = _place(self.parameter.domain, point[self.parameter.name])
        return place if self.is_upper else 1 - place


def _earned_ranks(space: Space, thinning: Thinning) -> list[tuple[Point, float]]:
    from tune.models.trend import earned_ranks

    points = (space.encode(trial.config) for trial in thinning.trials)
    return list(zip(points, earned_ranks(thinning.courses), strict=True)) if thinning.courses else []


def _is_best_only_at(edge: _Edge, finals: list[tuple[Point, float]]) -> bool:
    """Whether the best final score is not also to be had away from the edge."""
    own = [(loss, edge.nearness(point)) for point, loss in finals if edge.parameter.name in point]
    return bool(own) and min(own)[1] >= 1 - _EDGE


def _lasts(space: Space, edge: _Edge, thinning: Thinning) -> bool:
    """Whether the edge kept its lead to the end, over finished trials in the half next to it."""
    import numpy as np

    from tune.models.trend import lead_lasts

    outer = [
        (nearness, course)
        for trial, course in zip(thinning.trials, thinning.courses, strict=True)
        if course.is_final and (nearness := edge.nearness(space.encode(trial.config))) >= 0.5
    ]
    places = np.array([nearness for nearness, _ in outer])
    return bool((places < 1 - _EDGE).any()) and lead_lasts(places, [course for _, course in outer])


def _improves_to_edge(space: Space, edge: _Edge, scores: list[tuple[Point, float]], edges: int) -> bool:
    """Whether scores get better towards that edge, beyond chance, and still do in the half next to it."""
    from tune.models.rank_correlation import falling_trend

    parameter = edge.parameter
    points = [point for point, _ in scores if parameter.name in point]
    if not points:
        return False
    losses = [loss for point, loss in scores if parameter.name in point]
    outward = [edge.nearness(point) for point in points]
    others = [
        column for other in space.parameters if other is not parameter for column in _columns(other, points)
    ]

    def outer(column: list[float]) -> list[float]:
        return [value for value, nearness in zip(column, outward, strict=True) if nearness >= 0.5]

    by_chance = math.erfc(falling_trend(outward, losses, others) / math.sqrt(2)) / 2
    return (
        by_chance < _FALSE_ALARMS / edges
        and falling_trend(outer(outward), outer(losses), [*map(outer, others)]) > _LEAST_OUTER_TREND
    )


def _columns(parameter: Parameter, points: list[Point]) -> list[list[float]]:
    """Its values as numbers: one column if they have an order, or else one for each common option."""
    taken = [point.get(parameter.name) for point in points]
    if not isinstance(parameter.domain, Choice):
        return [[math.nan if each is None else each for each in taken]]
    if are_numbers(options := parameter.domain.categories):
        return [[math.nan if each is None else options[int(each)] for each in taken]]
    return [[each == option for each in taken] for option, _ in Counter(taken).most_common(_MOST_CATEGORIES)]


def _has_edges(domain: Numeric | Choice) -> bool:
    if isinstance(domain, Choice):
        options = domain.categories
        return not isinstance(options, range) and are_numbers(options) and len(set(options)) >= _LEAST_VALUES
    return not domain.has_tails and (domain.count is None or domain.count >= _LEAST_VALUES)


def _place(domain: Numeric | Choice, value: float) -> float:
    """0 for the lowest value and 1 for the highest."""
    if isinstance(domain, Choice):
        options = sorted(set(domain.categories))
        return options.index(domain.categories[int(value)]) / (len(options) - 1)
    first = domain.to_unit(domain.lower)
    return (domain.to_unit(value) - first) / (domain.to_unit(domain.upper) - first)


def _wider(domain: Numeric | Choice, is_upper: bool) -> str | None:
    """None where the edge is a natural one: 0, 1 for a count, or 1 for a fraction."""
    if isinstance(domain, Choice):
        options = sorted(set(domain.categories))
        edge, inner = (options[-1], options[-2]) if is_upper else (options[0], options[1])
        is_log = options[0] > 0 and options[-1] - options[-2] > 1.5 * (options[1] - options[0])
        beyond = edge * edge / inner if is_log else 2 * edge - inner
        bound = _sensible(
            options[0], options[-1], beyond, all(isinstance(each, int) for each in options), is_log
        )
        return None if bound is None else f"adding {bound!r}"
    if isinstance(domain, Rounded):
        drawn = _wider(domain.drawn, is_upper) if is_upper or domain.lower != 0 else None
        return drawn and f"rounded({drawn}, {domain.step!r})"
    lower, upper, *step = domain.args
    if domain.log:
        factor = min(upper / lower, 4 if domain.integer else 10)
        beyond = upper * factor if is_upper else lower / factor
    else:
        beyond = 2 * upper - lower if is_upper else 2 * lower - upper
    if (bound := _sensible(lower, upper, beyond, domain.integer, domain.log)) is None:
        return None
    if isinstance(domain, Stepped) and not is_upper:
        if bound > domain.lower - domain.step:
            return None
        bound = max(bound, domain.step) if bound > 0 else bound
    return (
        f"{domain.kind}({', '.join(map(repr, [*((lower, bound) if is_upper else (bound, upper)), *step]))})"
    )


def _sensible(lower: float, upper: float, beyond: float, is_whole: bool, is_log: bool) -> float | None:
    if beyond < lower and lower >= 0:
        beyond = max(beyond, min(lower, 1) if is_whole else 0)
    elif beyond >= 1 >= upper > 0 and lower >= 0 and not is_log:
        beyond = (1 + upper) / 2
    bound = round(beyond) if is_whole else float(f"{beyond:.6g}")
    return None if lower <= bound <= upper else bound
