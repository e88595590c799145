"""Notices when the best value of a parameter lies at the edge of its range."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeGuard

from tune.core.standings import standings
from tune.core.state import ExperimentState
from tune.core.trial import Trial
from tune.loggers.text import short
from tune.space.domains import Choice, Normal, Numeric, Stepped
from tune.space.space import Space

_EDGE, _OUTERMOST_EDGE = 0.1, 0.25
"""Shares of the range. The second is for a best value beyond which nothing was tried."""
_LEAST_CONFIGS, _LEAST_VALUES, _LEAST_RUNNERS_UP = 3, 3, 3
_MOST_RUNNERS_UP = 50
_LEAN = 0.25
"""Over the root of their number: nearly a standard error of the mean place of values drawn at random."""


def edge_notes(state: ExperimentState, best: Trial) -> list[str]:
    """A sentence for each such parameter, with the wider range to try."""
    run = state.run
    if run is None or run.mutated or len(run.objectives) != 1:
        return []
    ranked = [
        entry.trials[0]
        for entry in standings(state.trials, run.objectives[0], run.constraints)
        if entry.can_win
    ]
    if len(ranked) < _LEAST_CONFIGS:
        return []
    space = Space(run.space)
    others = [trial for trial in ranked if trial.config_id != best.config_id]
    points = [space.encode(trial.config) for trial in others[: 4 * _MOST_RUNNERS_UP]]
    runners_up = min(len(ranked) // 4, _MOST_RUNNERS_UP)
    point, notes = space.encode(best.config), []
    for parameter in space.parameters:
        name, domain = parameter.name, parameter.domain
        if name not in point or not _has_edges(domain):
            continue
        place = _place(domain, point[name])
        is_upper = place > 0.5
        places = [_place(domain, other[name]) if name in other else None for other in points]
        gaps = [None if each is None else abs(is_upper - each) for each in places]
        if not _is_at_edge(min(place, 1 - place), gaps, runners_up):
            continue
        if wider := _wider(domain, is_upper):
            value = domain.categories[int(point[name])] if isinstance(domain, Choice) else point[name]
            notes.append(
                f"The best {short(name)}, {short(value)}, is at the {'upper' if is_upper else 'lower'} edge "
                f"of its range. Try {wider}."
            )
    return notes


def are_numbers(options: Sequence[Any]) -> TypeGuard[Sequence[float]]:
    return isinstance(options, range) or all(
        isinstance(option, int | float) and not isinstance(option, bool) and abs(option) < math.inf
        for option in options
    )


def _has_edges(domain: Numeric | Choice) -> bool:
    if isinstance(domain, Choice):
        options = domain.categories
        return not isinstance(options, range) and are_numbers(options) and len(set(options)) >= _LEAST_VALUES
    return not isinstance(domain, Normal) and (domain.count is None or domain.count >= _LEAST_VALUES)


def _place(domain: Numeric | Choice, value: float) -> float:
    """0 for the lowest value and 1 for the highest."""
    if isinstance(domain, Choice):
        options = sorted(set(domain.categories))
        return options.index(domain.categories[int(value)]) / (len(options) - 1)
    first, last = domain.to_unit(domain.lower), domain.to_unit(domain.upper)
    return (domain.to_unit(value) - first) / (last - first)


def _is_at_edge(gap: float, others: list[float | None], runners_up: int) -> bool:
    """From how far the best and the others, in order of merit, lie from that edge. None is for not in use."""
    is_outermost = all(other is None or other >= gap for other in others)
    if gap > (_OUTERMOST_EDGE if is_outermost else _EDGE):
        return False
    # A parameter that does nothing has its best value at an edge by chance, but not its next best too.
    next_best = [other for other in others[:runners_up] if other is not None]
    if len(next_best) < _LEAST_RUNNERS_UP:
        return True
    return 0.5 - sum(next_best) / len(next_best) > _LEAN / math.sqrt(len(next_best))


def _wider(domain: Numeric | Choice, is_upper: bool) -> str | None:
    """None where the edge is a natural one: 0, 1 for a count, or 1 for a fraction."""
    if isinstance(domain, Choice):
        options = sorted(set(domain.categories))
        edge, inner = (options[-1], options[-2]) if is_upper else (options[0], options[1])
        is_log = options[0] > 0 and options[-1] - options[-2] > 1.5 * (options[1] - options[0])
        is_whole, beyond = all(isinstance(each, int) for each in options), 2 * edge - inner
        bound = _sensible(
            options[0], options[-1], edge * edge / inner if is_log else beyond, is_whole, is_log
        )
        return None if bound is None else f"adding {bound!r}"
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
