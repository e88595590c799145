"""The one rule for which config is best. Everything that names a winner, a finalist or a front uses it."""

from __future__ import annotations

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from tune.core.curves import Curves
from tune.core.ranking import Constraint, Objective
from tune.core.state import ExperimentState
from tune.core.trial import STOPPED_EARLY, Role, Status, Trial


class Standing(msgspec.Struct, frozen=True):
    """One config's score: a single trial's, or the mean of its replicates on several seeds."""

    trials: list[Trial]
    """Those that the score rests on, best first. If none counts, all of them."""
    loss: float
    """The mean over their last scores; `math.inf` if none counts."""
    is_feasible: bool
    scored: int
    """How many count. One that failed, diverged or has no score does not."""

    @property
    def can_win(self) -> bool:
        """Whether it has a score and meets the constraints."""
        return self.is_feasible and self.scored > 0

    @property
    def is_final(self) -> bool:
        """Whether it rests on trials that were trained in full."""
        return all(trial.is_trained_in_full for trial in self.trials)

    @property
    def is_stopped(self) -> bool:
        """Whether it rests on a trial that the scheduler stopped."""
        return any(trial.stop_reason in STOPPED_EARLY for trial in self.trials)

    def key(self) -> tuple[int, float, int]:
        """For sorting. A mean that leaves out bad seeds flatters, so configs with more scores come first."""
        return -self.scored, self.loss, self.trials[0].config_id

    def score(self, objective: Objective) -> float:
        """The loss, in the metric's own sign."""
        return objective.sign * self.loss


def by_config(trials: Iterable[Trial], role: Role = "search") -> dict[int, list[Trial]]:
    """The trials of one role, by config id."""
    groups: defaultdict[int, list[Trial]] = defaultdict(list)
    for trial in trials:
        if trial.role == role:
            groups[trial.config_id].append(trial)
    return dict(groups)


def _is_sound(trial: Trial, objective: Objective) -> bool:
    """Whether it has a score that could count: it has neither failed nor diverged."""
    return trial.status is not Status.ERROR and objective.loss(trial.progress.scored) < math.inf


def standing(
    replicates: list[Trial], objective: Objective, constraints: Sequence[Constraint] = ()
) -> Standing:
    """By last scores, whether those are final or not."""
    sound = [trial for trial in replicates if _is_sound(trial, objective)]
    if not sound:
        return Standing(replicates, math.inf, True, 0)
    sound.sort(key=lambda trial: objective.loss(trial.progress.scored))
    mean = sum(objective.loss(trial.progress.scored) / len(sound) for trial in sound)
    is_feasible = not any(bound.violation(trial.progress.latest) for bound in constraints for trial in sound)
    return Standing(sound, mean, is_feasible, len(sound))


def finishes(replicates: Iterable[Trial]) -> list[Trial]:
    """Those that have been trained in full, now or under an earlier limit."""
    return [then for trial in replicates if (then := trial.earlier or trial).is_trained_in_full]


class _Entry(msgspec.Struct, frozen=True):
    finished: Standing | None
    """By the replicates that were trained in full, if it could win by them."""
    so_far: Standing


class Leaderboard:
    """The search's configs in order of merit, kept up as trials change.

    The best finished config is the champion. One that did not finish displaces it only with a better last
    score, a lead at their last shared step, and a model if the champion has one; one that the scheduler
    stopped never does. With no champion, or with `by_last_score`, last scores alone decide.
    """

    def __init__(
        self,
        trials: Iterable[Trial],
        objective: Objective,
        constraints: Sequence[Constraint] = (),
        curves: Curves | None = None,
        *,
        by_last_score: bool = False,
    ) -> None:
        self.objective = objective
        self.by_last_score = by_last_score
        self._constraints = constraints
        self._curves = curves or Curves(lambda _: ())
        self._replicates: defaultdict[int, dict[str, Trial]] = defaultdict(dict)
        self._changed: set[int] = set()
        self._entries: dict[int, _Entry] = {}
        self._finished: list[Standing] = []
        self._challengers: list[Standing] = []
        self._all: list[Standing] = []
        for trial in trials:
            self.update(trial)

    @classmethod
    def of(cls, state: ExperimentState, objective: Objective | None = None) -> Leaderboard:
        """For an experiment, by default by its first objective."""
        return cls(
            state.trials,
            objective or state.objectives[0],
            state.run.constraints if state.run else (),
            Curves(state.results_of),
            by_last_score=state.is_population,
        )

    def update(self, trial: Trial) -> None:
        """Takes a trial's new snapshot. The work is put off until someone asks."""
        if trial.role == "search":
            self._replicates[trial.config_id][trial.trial_id] = trial
            self._changed.add(trial.config_id)

    @property
    def winner(self) -> Standing | None:
        """None if no config has a score and meets the constraints."""
        return next(iter(self.leaders(1)), None)

    def leaders(self, count: int | None = None) -> list[Standing]:
        """The configs that could win, best first: the winner, the other finished ones, then the rest."""
        self._catch_up()
        candidates = self._all[:count]
        if self._finished and not self.by_last_score:
            champion = self._champion()
            candidates = [*self._displacers(champion), champion, *self._finished[:count], *candidates]
        ranked: dict[int, Standing] = {}
        for each in candidates:
            ranked.setdefault(each.trials[0].config_id, each)
        return list(ranked.values())[:count]

    def standings(self) -> list[Standing]:
        """Every config: the leaders, then those that cannot win."""
        leaders = self.leaders()
        ranked = {each.trials[0].config_id for each in leaders}
        others = [entry.so_far for config_id, entry in self._entries.items() if config_id not in ranked]
        return leaders + sorted(others, key=Standing.key)

    def standing_of(self, config_id: int) -> Standing:
        """By the config's finished trials, or else by its last scores."""
        self._catch_up()
        entry = self._entries[config_id]
        return entry.so_far if self.by_last_score else entry.finished or entry.so_far

    def replicates_of(self, config_id: int) -> list[Trial]:
        """All the config's trials in the search, whether they count or not."""
        return list(self._replicates[config_id].values())

    def _champion(self) -> Standing:
        """A finish under an earlier limit must hold up against the best that has been trained further."""
        current = next((each for each in self._finished if not self._is_reopened(each)), self._finished[0])
        return next(
            each
            for each in self._finished
            if each is current or not is_shorter(each, current) or self._displaces(each, current)
        )

    def _is_reopened(self, finished: Standing) -> bool:
        """Whether it is from an earlier limit."""
        replicates = self.replicates_of(finished.trials[0].config_id)
        return any(trial.earlier and trial.earlier.is_trained_in_full for trial in replicates)

    def _displaces(self, rival: Standing, champion: Standing) -> bool:
        return is_ahead(rival, champion, self.objective, self._curves) and has_model_as(rival, champion)

    def _displacers(self, champion: Standing) -> list[Standing]:
        better = self._challengers[: bisect.bisect(self._challengers, champion.key(), key=Standing.key)]
        return [rival for rival in better if self._displaces(rival, champion)]

    def _catch_up(self) -> None:
        is_first = not self._entries  # Then one sort is quicker than many insertions.
        for config_id in self._changed:
            if (old := self._entries.get(config_id)) is not None:
                for ranking, each in self._places(old):
                    del ranking[bisect.bisect_left(ranking, each.key(), key=Standing.key)]
            new = self._entries[config_id] = self._entry(self.replicates_of(config_id))
            for ranking, each in self._places(new):
                place = len(ranking) if is_first else bisect.bisect(ranking, each.key(), key=Standing.key)
                ranking.insert(place, each)
        if is_first:
            for ranking in (self._finished, self._challengers, self._all):
                ranking.sort(key=Standing.key)
        self._changed.clear()

    def _places(self, entry: _Entry) -> list[tuple[list[Standing], Standing]]:
        places = [(self._all, entry.so_far)] if entry.so_far.can_win else []
        if entry.finished is not None:
            places.append((self._finished, entry.finished))
        if entry.so_far.can_win and not entry.so_far.is_final and not entry.so_far.is_stopped:
            places.append((self._challengers, entry.so_far))
        return places

    def _entry(self, replicates: list[Trial]) -> _Entry:
        latest = [furthest(trial, self.objective) for trial in replicates]
        so_far = standing(latest, self.objective, self._constraints)
        if all(trial.is_trained_in_full and not trial.earlier for trial in replicates):
            return _Entry(so_far if so_far.can_win else None, so_far)
        finished = standing(finishes(replicates), self.objective, self._constraints)
        return _Entry(finished if finished.can_win else None, so_far)


def furthest(trial: Trial, objective: Objective) -> Trial:
    """The trial as it is, unless it has not yet got soundly past its earlier end."""
    if (earlier := trial.earlier) is None:
        return trial
    is_further = trial.progress.iteration > earlier.progress.iteration
    return trial if is_further and _is_sound(trial, objective) else earlier


def is_ahead(rival: Standing, champion: Standing, objective: Objective, curves: Curves) -> bool:
    """Whether it has the better last score, and was also ahead at their last shared step, seed for seed."""
    if rival.loss >= champion.loss:
        return False
    if rival.trials[0].config_id == champion.trials[0].config_id:
        # Its own earlier finish, which it is training past.
        return is_shorter(champion, rival) and any(trial.earlier for trial in rival.trials)
    by_seed = {trial.replicate: trial for trial in champion.trials}
    pairs = [(trial, by_seed[trial.replicate]) for trial in rival.trials if trial.replicate in by_seed]
    return sum(curves.lead(trial, other, objective) for trial, other in pairs) > 0


def is_shorter(first: Standing, second: Standing) -> bool:
    """Whether the first was trained for fewer steps."""
    return first.trials[0].progress.iteration < second.trials[0].progress.iteration


def has_model_as(rival: Standing, champion: Standing) -> bool:
    """Whether it has a model if the champion has one."""
    return rival.trials[0].saved is not None or champion.trials[0].saved is None
