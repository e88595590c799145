"""The scores recorded at one of ASHA's rungs, in order."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from bisect import bisect_left

from sortedcontainers import SortedList

from tune.core.ranking import dominates

Score = tuple[float, ...]
"""One loss for each objective, lowest best. A score with a NaN in it is infinite throughout."""


class Rung(ABC):
    """A place counts the trials that stand ahead, so the best trial has place 0."""

    def __init__(self, level: float) -> None:
        self.level = level

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def add(self, trial_id: str, score: Score) -> None: ...

    @abstractmethod
    def remove(self, trial_id: str) -> None: ...

    @abstractmethod
    def better_than(self, score: Score) -> int:
        """How many recorded scores are strictly better."""

    @abstractmethod
    def place_for(self, score: Score) -> int:
        """The place that a newcomer would get in the queue for promotion."""

    @abstractmethod
    def set_waiting(self, trial_id: str, waiting: bool) -> None:
        """Whether the trial is paused here, ready to be promoted."""

    @abstractmethod
    def best_waiting(self) -> tuple[int, str] | None:
        """The place and id of the best trial that waits."""


class SortedRung(Rung):
    """For one objective, at a cost of log n. Of equal scores, the earlier stands ahead."""

    def __init__(self, level: float) -> None:
        super().__init__(level)
        self._arrivals = itertools.count()
        self._entries: dict[str, tuple[float, int, str]] = {}
        self._ranked = SortedList()
        self._waiting = SortedList()

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, trial_id: str, score: Score) -> None:
        entry = self._entries[trial_id] = (score[0], next(self._arrivals), trial_id)
        self._ranked.add(entry)

    def remove(self, trial_id: str) -> None:
        self.set_waiting(trial_id, False)
        self._ranked.remove(self._entries.pop(trial_id))

    def better_than(self, score: Score) -> int:
        return int(self._ranked.bisect_left(score))

    def place_for(self, score: Score) -> int:
        return int(self._ranked.bisect_left((score[0], math.inf)))

    def set_waiting(self, trial_id: str, waiting: bool) -> None:
        self._waiting.discard(self._entries[trial_id])
        if waiting:
            self._waiting.add(self._entries[trial_id])

    def best_waiting(self) -> tuple[int, str] | None:
        if not self._waiting:
            return None
        best = self._waiting[0]
        return self._ranked.bisect_left(best), best[2]


class ParetoRung(Rung):
    """For several objectives: non-dominated fronts, kept up as scores arrive. A front shares one place."""

    def __init__(self, level: float) -> None:
        super().__init__(level)
        self._fronts: list[dict[str, Score]] = []
        self._waiting: set[str] = set()

    def __len__(self) -> int:
        return sum(map(len, self._fronts))

    def add(self, trial_id: str, score: Score) -> None:
        self._push({trial_id: score}, self._depth(score))

    def _push(self, arriving: dict[str, Score], depth: int) -> None:
        """What the arrivals dominate moves down one front, and so on below."""
        for front in self._fronts[depth:]:
            beaten = {name: score for name, score in front.items() if _is_dominated(score, arriving)}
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

    def better_than(self, score: Score) -> int:
        return sum(map(len, self._fronts[: self._depth(score)]))

    def place_for(self, score: Score) -> int:
        return self.better_than(score)

    def set_waiting(self, trial_id: str, waiting: bool) -> None:
        (self._waiting.add if waiting else self._waiting.discard)(trial_id)

    def best_waiting(self) -> tuple[int, str] | None:
        place = 0
        for front in self._fronts if self._waiting else ():
            for name in front:
                if name in self._waiting:
                    return place, name
            place += len(front)
        return None


def _is_dominated(score: Score, rivals: dict[str, Score]) -> bool:
    return any(dominates(rival, score) for rival in rivals.values())
