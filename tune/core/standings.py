"""The search's configs in order of merit."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tune.core.ranking import Constraint, Objective
from tune.core.trial import Status, Trial


@dataclass(frozen=True)
class Standing:
    """One config: a single trial, or its replicates on several seeds."""

    trials: list[Trial]
    """Best first."""
    loss: float
    """The mean over the replicates' last scores; `math.inf` if one is NaN or none has any."""
    is_feasible: bool
    scored: int
    """How many replicates have a score and did not fail."""

    @property
    def can_win(self) -> bool:
        return self.is_feasible and self.loss < math.inf


def standings(
    trials: Iterable[Trial], objective: Objective, constraints: Sequence[Constraint] = ()
) -> list[Standing]:
    """Best first. A config that failed, or has fewer seeds behind it, comes after those that did not."""
    by_config: defaultdict[int, list[Trial]] = defaultdict(list)
    for trial in trials:
        if trial.role == "search":
            by_config[trial.config_id].append(trial)
    ranked = [standing(replicates, objective, constraints) for replicates in by_config.values()]
    return sorted(ranked, key=lambda entry: (not entry.can_win, -entry.scored, entry.loss))


def standing(
    replicates: list[Trial], objective: Objective, constraints: Sequence[Constraint] = ()
) -> Standing:
    scored = [trial for trial in replicates if objective.value(trial.progress.scored) is not None]
    losses = [objective.loss(trial.progress.scored) for trial in scored]
    return Standing(
        sorted(replicates, key=lambda trial: objective.loss(trial.progress.scored)),
        sum(loss / len(losses) for loss in losses) if losses and math.inf not in losses else math.inf,
        all(bound.violation(trial.progress.scored) == 0 for bound in constraints for trial in scored),
        sum(trial.status is not Status.ERROR for trial in scored),
    )
