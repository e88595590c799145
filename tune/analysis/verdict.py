"""What the finalists' fresh runs show. Naming the winner loads no library; intervals and ties load SciPy."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tune.core.ranking import Constraint, Objective
from tune.core.standings import Standing, by_config, standing, unconfirmed_leaders
from tune.core.state import ExperimentState
from tune.core.trial import FULLY_TRAINED, Trial
from tune.space.values import flatten

_LEAST_SEEDS = 2
_LARGEST_SCORE = 1e150
"""Beyond this a run has diverged, and its square would overflow."""


@dataclass(frozen=True)
class Finalist:
    trial: Trial
    """Stands for the config: its trial in the search or, if that was stopped early, a typical fresh run."""
    search_score: float
    search_was_full: bool
    scores: dict[int, float]
    """The final scores of its fresh runs, by repeat."""
    diverged: int
    """How many fresh runs ended on NaN or infinity."""
    unfinished: int
    """How many failed, or were ended before their time."""
    broken: list[Constraint]

    @property
    def mean(self) -> float:
        values = list(self.scores.values())
        if len(set(values)) <= 1:  # Dividing could change the last digit.
            return values[0] if values else math.nan
        return math.fsum(values) / len(values)

    @property
    def can_win(self) -> bool:
        return bool(self.scores) and not self.broken


class Verdict:
    def __init__(self, objective: Objective, finalists: list[Finalist], seeds: int, newcomer: Trial | None):
        self.objective, self.seeds = objective, seeds
        self.newcomer = newcomer
        """A trial that has taken the search's lead since, and has no fresh runs."""
        self.sign = 1 if objective.mode == "min" else -1
        self.finalists = sorted(finalists, key=self._order)

    def _order(self, finalist: Finalist) -> tuple[bool, int, float, float]:
        """A mean that leaves out bad runs flatters, so those with fewer of them come first."""
        mean = self.sign * finalist.mean if finalist.scores else math.inf
        return not finalist.can_win, -len(finalist.scores), mean, self.sign * finalist.search_score

    @property
    def winner(self) -> Finalist | None:
        """None if the fresh runs leave none standing, or the search has moved on."""
        return self.finalists[0] if self.finalists[0].can_win and self.newcomer is None else None

    @property
    def ignores_seed(self) -> bool:
        repeated = [finalist.scores for finalist in self.finalists if len(finalist.scores) > 1]
        return bool(repeated) and all(len(set(scores.values())) == 1 for scores in repeated)

    @cached_property
    def intervals(self) -> list[tuple[float, float]]:
        from tune.models.comparison import half_widths

        widths = half_widths([finalist.scores for finalist in self.finalists])
        return [
            (finalist.mean - width, finalist.mean + width)
            for finalist, width in zip(self.finalists, widths, strict=True)
        ]

    @cached_property
    def tied(self) -> list[bool]:
        """True for the best, and for those that it cannot be told from."""
        from tune.models.comparison import unbeaten

        best = self.finalists[0]
        rivals = [each for each in self.finalists if each.can_win and each.diverged <= best.diverged]
        left = unbeaten([{seed: self.sign * score for seed, score in each.scores.items()} for each in rivals])
        trials = {rivals[index].trial for index in left}
        return [each.can_win and (each is best or each.trial in trials) for each in self.finalists]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "trial_id": finalist.trial.trial_id,
                **flatten(finalist.trial.config, "config/"),
                "mean": finalist.mean,
                "low": low,
                "high": high,
                "n": len(finalist.scores),
                "search_score": finalist.search_score,
                "tied_with_best": tied,
            }
            for finalist, (low, high), tied in zip(self.finalists, self.intervals, self.tied, strict=True)
        ]


def verdict_of(state: ExperimentState) -> Verdict | None:
    """From the seeds that every finalist has been through. None until there are enough of those."""
    fresh = by_config(state.trials, "confirmation")
    ended = Counter(trial.replicate for runs in fresh.values() for trial in runs if trial.is_finished)
    seeds = {seed for seed, count in ended.items() if count == len(fresh)}
    if len(seeds) < _LEAST_SEEDS or state.run is None:
        return None
    objective, constraints, searched = state.objectives[0], state.run.constraints, by_config(state.trials)
    finalists = [
        _finalist(
            standing(searched[config_id], objective),
            [trial for trial in runs if trial.replicate in seeds],
            objective,
            constraints,
        )
        for config_id, runs in fresh.items()
    ]
    newcomer = next(iter(unconfirmed_leaders(state.trials, 1, objective, constraints)), None)
    return Verdict(objective, finalists, len(seeds), newcomer)


def _finalist(
    searched: Standing, runs: list[Trial], objective: Objective, constraints: Sequence[Constraint]
) -> Finalist:
    full = [trial for trial in runs if trial.stop_reason in FULLY_TRAINED]
    values = {trial: objective.value(trial.progress.scored) for trial in full}
    scores = {
        trial: float(value)
        for trial, value in values.items()
        if value is not None and abs(value) < _LARGEST_SCORE
    }
    stand_in = searched.trials[0]
    if stand_in.stop_reason not in FULLY_TRAINED and scores:
        # The best of them would bring the luck back in.
        stand_in = sorted(scores, key=scores.__getitem__)[len(scores) // 2]
    return Finalist(
        trial=stand_in,
        search_score=searched.score(objective),
        search_was_full=searched.is_final,
        scores={trial.replicate: score for trial, score in scores.items()},
        diverged=len(full) - len(scores),
        unfinished=len(runs) - len(full),
        broken=[
            bound for bound in constraints if any(bound.violation(run.progress.scored) for run in scores)
        ],
    )
