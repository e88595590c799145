"""The scores recorded at one of ASHA's rungs, in order."""

from __future__ import annotations

import itertools
import math
import struct
from abc import ABC, abstractmethod
from bisect import bisect_left
from fractions import Fraction
from typing import Any

from sortedcontainers import SortedList

from tune.core.ranking import dominates

Score = tuple[float, ...]
"""One loss for each objective, lowest best. A score with a NaN in it is infinite throughout."""

_MOST_ARRIVALS = 2**40


class Rung(ABC):
    """Knows which of its n scores are the best `floor(n / eta)`."""

    def __init__(self, level: float, eta: Fraction) -> None:
        self.level = level
        self._numerator, self._denominator = eta.as_integer_ratio()

    def _quota(self, recorded: int) -> int:
        return recorded * self._denominator // self._numerator

    @abstractmethod
    def add(self, trial_id: str, score: Score) -> None:
        """Takes in the score of a trial that has none here."""

    @abstractmethod
    def remove(self, trial_id: str) -> None:
        """Forgets a trial's score, and that it waits."""

    @abstractmethod
    def set_waiting(self, trial_id: str, waiting: bool) -> None:
        """Whether the trial is paused here, ready to be promoted."""

    @abstractmethod
    def would_pass(self, score: Score) -> bool:
        """Whether a newcomer would be among the best. There is always room for one, and for ties."""

    @abstractmethod
    def would_be_promoted(self, score: Score) -> bool:
        """Whether a newcomer would be among the best, and ahead of all that wait."""

    @abstractmethod
    def promotable(self) -> str | None:
        """The best trial that waits, if it is among the best."""

    @abstractmethod
    def standing(self, trial_id: str, score: Score) -> tuple[int, int]:
        """How many are ahead of a trial, and how many there are with it. It may be a newcomer."""

    def worst_to_pass(self) -> float | None:
        """The highest loss with which a newcomer would pass, if one number says that."""
        return None


class SortedRung(Rung):
    """For one objective. Of equal scores, the earlier stands ahead.

    The scores are kept split at the cut, so a question looks at the two beside it and only a change costs
    log n.
    """

    def __init__(self, level: float, eta: Fraction) -> None:
        super().__init__(level, eta)
        self._arrivals: list[str] = []
        self._keys: dict[str, int] = {}
        self._best = SortedList()
        self._rest = SortedList()
        self._waiting = SortedList()

    def add(self, trial_id: str, score: Score) -> None:
        key = self._keys[trial_id] = _sort_key(score[0], len(self._arrivals))
        self._arrivals.append(trial_id)
        self._side_of(key).add(key)
        self._move_cut()

    def remove(self, trial_id: str) -> None:
        self.set_waiting(trial_id, False)
        key = self._keys.pop(trial_id)
        self._side_of(key).remove(key)
        self._move_cut()

    def _side_of(self, key: int) -> Any:
        return self._best if self._best and key <= self._best[-1] else self._rest

    def _move_cut(self) -> None:
        surplus = len(self._best) - self._quota(len(self._keys))
        if surplus > 0:
            self._rest.add(self._best.pop())
        elif surplus < 0:
            self._best.add(self._rest.pop(0))

    def set_waiting(self, trial_id: str, waiting: bool) -> None:
        (self._waiting.add if waiting else self._waiting.discard)(self._keys[trial_id])

    def _last_of(self, places: int) -> int:
        """The key in the last of so many places. One more arrival adds at most one to the quota."""
        return int(self._best[-1] if places == len(self._best) else self._rest[0])

    def _places_to_pass(self) -> int:
        return max(self._quota(len(self._keys) + 1), 1)

    def would_pass(self, score: Score) -> bool:
        return not self._keys or _sort_key(score[0], 0) <= self._last_of(self._places_to_pass())

    def would_be_promoted(self, score: Score) -> bool:
        places = self._quota(len(self._keys) + 1)
        key = _sort_key(score[0], len(self._arrivals))
        return places > 0 and key < self._last_of(places) and (not self._waiting or key < self._waiting[0])

    def promotable(self) -> str | None:
        is_due = self._waiting and self._side_of(self._waiting[0]) is self._best
        return self._arrivals[int(self._waiting[0]) % _MOST_ARRIVALS] if is_due else None

    def standing(self, trial_id: str, score: Score) -> tuple[int, int]:
        key = self._keys.get(trial_id, _sort_key(score[0], 0))
        ahead = self._best.bisect_left(key) + self._rest.bisect_left(key)
        return ahead, len(self._keys) + (trial_id not in self._keys)

    def worst_to_pass(self) -> float:
        bits = self._last_of(self._places_to_pass()) // _MOST_ARRIVALS
        return math.copysign(struct.unpack(">d", abs(bits).to_bytes(8))[0], bits)


def _sort_key(loss: float, arrival: int) -> int:
    """Sorts as `(loss, arrival)` does. In a large rung, tuples would cost twice the cache misses."""
    magnitude = int.from_bytes(struct.pack(">d", abs(loss)))  # Positive floats sort as their bits do.
    return (-magnitude if loss < 0 else magnitude) * _MOST_ARRIVALS + arrival


class ParetoRung(Rung):
    """For several objectives: non-dominated fronts, kept up as scores arrive.

    A front that reaches into the best places counts among the best as a whole.
    """

    def __init__(self, level: float, eta: Fraction) -> None:
        super().__init__(level, eta)
        self._fronts: list[dict[str, Score]] = []
        self._waiting: set[str] = set()

    def _count(self, fronts: int | None = None) -> int:
        return sum(map(len, self._fronts[:fronts]))

    def add(self, trial_id: str, score: Score) -> None:
        """What the arrival dominates moves down one front, and so on below."""
        arriving = {trial_id: score}
        for front in self._fronts[self._depth(score) :]:
            beaten = {name: other for name, other in front.items() if _is_dominated(other, arriving)}
            for name in beaten:
                del front[name]
            front.update(arriving)
            if not (arriving := beaten):
                return
        self._fronts.append(arriving)

    def remove(self, trial_id: str) -> None:
        self._waiting.discard(trial_id)
        depth = next(depth for depth, front in enumerate(self._fronts) if trial_id in front)
        del self._fronts[depth][trial_id]
        for upper, lower in itertools.pairwise(self._fronts[depth:]):
            freed = [name for name, score in lower.items() if not _is_dominated(score, upper)]
            if not freed:
                break
            upper.update({name: lower.pop(name) for name in freed})
        if not self._fronts[-1]:
            self._fronts.pop()

    def _depth(self, score: Score) -> int:
        # Whatever a front dominates, all the fronts above it dominate too.
        return bisect_left(self._fronts, True, key=lambda front: not _is_dominated(score, front))

    def set_waiting(self, trial_id: str, waiting: bool) -> None:
        (self._waiting.add if waiting else self._waiting.discard)(trial_id)

    def would_pass(self, score: Score) -> bool:
        return self._count(self._depth(score)) < max(self._quota(self._count() + 1), 1)

    def would_be_promoted(self, score: Score) -> bool:
        depth = self._depth(score)
        is_first = all(self._waiting.isdisjoint(front) for front in self._fronts[:depth])
        return is_first and self._count(depth) < self._quota(self._count() + 1)

    def promotable(self) -> str | None:
        places = self._quota(self._count())
        for front in self._fronts:
            if places <= 0:
                break
            if name := next(filter(self._waiting.__contains__, front), None):
                return name
            places -= len(front)
        return None

    def standing(self, trial_id: str, score: Score) -> tuple[int, int]:
        is_new = not any(trial_id in front for front in self._fronts)
        return self._count(self._depth(score)), self._count() + is_new


def _is_dominated(score: Score, rivals: dict[str, Score]) -> bool:
    return any(dominates(rival, score) for rival in rivals.values())
