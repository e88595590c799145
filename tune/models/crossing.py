"""Whether learning curves cross after the point at which a scheduler stopped most of them.

Only the early leaders go on, and among those any correlation with later ranks is weak. So the test does not
look at that correlation. It takes each survivor's place among *all* trials at the early point, and asks how
likely their later order would be if early and late places were well correlated. Neighbours that swap count
for little, and a laggard that overtakes the leaders for much.

It is plain Python, so that the end of a run need not load numpy.
"""

from __future__ import annotations

import bisect
import itertools
import math
import random
from collections.abc import Iterator, Sequence
from statistics import NormalDist, median, median_low
from typing import NamedTuple

_CORRELATION = 0.85
"""That of early ranks which are good enough to stop trials by."""
_FALSE_ALARMS = 0.1
_CLEAR_EARLY = 1.0
_CLEAR_LATE = 2.0
"""A lead of fewer deviations of the noise is no lead."""
_LEAST_GAIN = 0.02
"""A late lead below this share of what training and tuning gain is not worth a word."""
_DRAWS = 400
_MOST_COMPARED = 100
_STRIDE = 3
"""The later times that are looked at lie this factor apart."""


class Course(NamedTuple):
    """A trial's losses on some clock. One that has diverged is infinite."""

    times: Sequence[float]
    losses: Sequence[float]
    is_final: bool
    """Whether it was trained in full, so that its last loss stands for any later time."""
    is_stopped: bool

    @property
    def reach(self) -> float:
        """Up to when its loss is known."""
        return math.inf if self.is_final else self.times[-1]

    def at(self, time: float) -> float:
        """Its latest loss by then, or else its first."""
        return self.losses[max(bisect.bisect_right(self.times, time) - 1, 0)]


class Crossing(NamedTuple):
    """The evidence that early ranks misled, and its clearest case. Courses are given by their numbers."""

    early: float
    """By this time, at least half of the stopped trials had been stopped."""
    late: float
    """Infinite for the end of training."""
    leader: int
    overtaker: int
    settled: float
    """From this time on, the best of the overtakers was ahead of all that it passed."""


class _Swap(NamedTuple):
    """Two courses of which one was clearly ahead early, and the other at a later time."""

    leader: int
    overtaker: int
    distance: float
    """Between their early places."""
    late: float
    lead: float
    """The overtaker's, by then."""


def find_crossing(courses: Sequence[Course]) -> Crossing | None:
    """None unless the later order contradicts the early one by more than chance and noise."""
    if not (stops := [course.times[-1] for course in courses if course.is_stopped]):
        return None
    early = median_low(stops)
    places = _places(courses, early)
    survivors = [row for row in places if courses[row].times[-1] > early and courses[row].times[0] <= early]
    if len(survivors) < 2:
        return None
    noise = _noise([courses[row] for row in survivors])
    least_lead = _LEAST_GAIN * _gain([courses[row] for row in places], early)
    groups = list(_groups(courses, survivors, early))
    large: list[_Swap] = []
    is_shown = False
    for late, rows in groups:
        swaps = _swaps(courses, {row: places[row] for row in rows}, early, late, noise)
        distance = sum(swap.distance for swap in swaps)
        telling = [swap for swap in swaps if swap.lead > least_lead]
        large += telling
        if not is_shown and sum(swap.distance for swap in telling) > distance / 2:
            is_shown = _is_unlikely(distance, [places[row] for row in rows], _FALSE_ALARMS / len(groups))
    if not is_shown:
        return None
    widest = max(large, key=lambda swap: swap.distance)
    return Crossing(early, widest.late, widest.leader, widest.overtaker, _settled(courses, large))


def _places(courses: Sequence[Course], early: float) -> dict[int, float]:
    """Normal scores of the early ranks, lowest best. Those that were stopped before then rank last."""
    losses = {
        row: course.at(early) if course.reach >= early else math.inf
        for row, course in enumerate(courses)
        if course.reach >= early or course.is_stopped
    }
    ordered = sorted(losses.values())
    quantile = NormalDist().inv_cdf
    return {
        row: quantile((bisect.bisect_left(ordered, loss) + bisect.bisect(ordered, loss)) / 2 / len(ordered))
        for row, loss in losses.items()
    }


def _gain(courses: list[Course], early: float) -> float:
    """How far it is from a usual early loss to the best last one."""
    firsts = [loss for course in courses if (loss := course.at(early)) < math.inf]
    return abs(median(firsts) - min(course.losses[-1] for course in courses)) if firsts else 0


def _noise(survivors: list[Course]) -> float:
    """The deviation of a lead by chance, from second differences where the curves have straightened out."""
    tails = (course.losses[-max(len(course.losses) // 2, 3) :] for course in survivors)
    roughness = [
        abs(difference)
        for tail in tails
        for before, loss, after in zip(tail, tail[1:], tail[2:], strict=False)
        if math.isfinite(difference := before - 2 * loss + after)
    ]
    # Such a difference has six times the noise's variance, and a lead has twice that variance.
    return median(roughness) / NormalDist().inv_cdf(0.75) / math.sqrt(3) if roughness else 0


def _groups(
    courses: Sequence[Course], survivors: list[int], early: float
) -> Iterator[tuple[float, list[int]]]:
    """Later times, from the end backwards, each with the trials whose losses are known then."""
    longest = max(courses[row].times[-1] for row in survivors)
    before = (longest / _STRIDE**power for power in range(1, 6))
    known = 1
    for least in [math.inf, *before]:
        rows = [row for row in survivors if courses[row].reach >= least][:_MOST_COMPARED]
        if least > early and len(rows) > known:
            known = len(rows)
            yield min(courses[row].reach for row in rows), rows


def _swaps(
    courses: Sequence[Course], places: dict[int, float], early: float, late: float, noise: float
) -> list[_Swap]:
    first = {row: courses[row].at(early) for row in places}
    last = {row: courses[row].at(late) for row in places}
    return [
        _Swap(ahead, behind, places[behind] - places[ahead], late, lead)
        for ahead, behind in itertools.permutations(places, 2)
        if first[behind] - first[ahead] > _CLEAR_EARLY * noise
        and (lead := last[ahead] - last[behind]) > _CLEAR_LATE * noise
    ]


def _is_unlikely(distance: float, places: list[float], chance: float) -> bool:
    """Whether well correlated ranks would seldom give swaps of such a total distance."""
    places = sorted(places)
    draw = random.Random(0).gauss
    scatter = math.sqrt(1 - _CORRELATION**2) / _CORRELATION
    in_order = sum(rank * place for rank, place in enumerate(places))
    as_far = 0
    for _ in range(_DRAWS):
        later = sorted(places, key=lambda place: draw(place, scatter))
        # Each swap lowers this sum by the distance between the two.
        as_far += in_order - sum(rank * place for rank, place in enumerate(later)) >= distance - 1e-9
        if as_far > chance * _DRAWS:
            return False
    return True


def _settled(courses: Sequence[Course], swaps: list[_Swap]) -> float:
    late = max(swap.late for swap in swaps)
    latest = [swap for swap in swaps if swap.late == late]
    best = min((swap.overtaker for swap in latest), key=lambda row: courses[row].at(late))
    passed = [courses[swap.leader] for swap in latest if swap.overtaker == best]
    times = [time for time in courses[best].times if time <= late]
    ahead = itertools.takewhile(
        lambda time: all(courses[best].at(time) < course.at(time) for course in passed), reversed(times)
    )
    return min(ahead, default=times[-1])
