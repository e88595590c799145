"""The search's configs in order of merit."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tune.core.ranking import Constraint, Objective, pareto_ranks
from tune.core.trial import FULLY_TRAINED, Role, Status, Trial
from tune.space.values import fingerprint


@dataclass(frozen=True)
class Standing:
    """One config: a single trial, or its replicates on several seeds."""

    trials: list[Trial]
    """Best first, and any that failed last."""
    loss: float
    """The mean over the replicates' last scores; `math.inf` if one is NaN or none has any."""
    is_feasible: bool
    scored: int
    """How many replicates have a score and did not fail."""

    @property
    def can_win(self) -> bool:
        return self.is_feasible and self.loss < math.inf

    def score(self, objective: Objective) -> float:
        """The loss, in the metric's own sign."""
        return self.loss if objective.mode == "min" else -self.loss

    @property
    def is_final(self) -> bool:
        """Whether it rests on trials that were trained in full."""
        return all(trial.stop_reason in FULLY_TRAINED for trial in self.trials)


def by_config(trials: Iterable[Trial], role: Role = "search") -> dict[int, list[Trial]]:
    groups: defaultdict[int, list[Trial]] = defaultdict(list)
    for trial in trials:
        if trial.role == role:
            groups[trial.config_id].append(trial)
    return dict(groups)


def standings(
    trials: Iterable[Trial], objective: Objective, constraints: Sequence[Constraint] = ()
) -> list[Standing]:
    """Best first. A config that failed, or has fewer seeds behind it, comes after those that did not."""
    ranked = [standing(replicates, objective, constraints) for replicates in by_config(trials).values()]
    return sorted(ranked, key=lambda entry: (not entry.can_win, -entry.scored, entry.loss))


def standing(
    replicates: list[Trial], objective: Objective, constraints: Sequence[Constraint] = ()
) -> Standing:
    scored = [trial for trial in replicates if objective.value(trial.progress.scored) is not None]
    losses = [objective.loss(trial.progress.scored) for trial in scored]
    return Standing(
        sorted(
            replicates,
            key=lambda trial: (trial.status is Status.ERROR, objective.loss(trial.progress.scored)),
        ),
        sum(loss / len(losses) for loss in losses) if losses and math.inf not in losses else math.inf,
        all(bound.violation(trial.progress.scored) == 0 for bound in constraints for trial in scored),
        sum(trial.status is not Status.ERROR for trial in scored),
    )


def unconfirmed_leaders(
    trials: Sequence[Trial], top: int, objective: Objective, constraints: Sequence[Constraint] = ()
) -> list[Trial]:
    """Of the `top` configs most worth confirming, the best trial of each that has no fresh runs.

    An early score says less than a final one. A search may try equal configs, and they count as one.
    """
    eligible = [
        entry for entry in standings(trials, objective, constraints) if entry.can_win and entry.scored
    ]
    leaders: dict[str, Trial] = {}
    for entry in sorted(eligible, key=lambda entry: not entry.is_final):
        if len(leaders) == top:
            break
        leaders.setdefault(fingerprint(entry.trials[0].config), entry.trials[0])
    finalists = by_config(trials, "confirmation")
    for runs in finalists.values():
        leaders.pop(fingerprint(runs[0].config), None)
    # By id too, since a resume may have edited the config of a fresh run.
    return [trial for trial in leaders.values() if trial.config_id not in finalists]


def pareto_front(
    trials: Iterable[Trial], objectives: Sequence[Objective], constraints: Sequence[Constraint] = ()
) -> list[list[Standing]]:
    """The configs that no other dominates, each with its standing by every objective, sorted by those."""
    rows = [
        [standing(replicates, objective, constraints) for objective in objectives]
        for replicates in by_config(trials).values()
    ]
    rows = [row for row in rows if all(entry.can_win and entry.scored for entry in row)]
    most_seeds = max((row[0].scored for row in rows), default=0)
    rows = [row for row in rows if row[0].scored == most_seeds]
    rows.sort(key=lambda row: [entry.loss for entry in row])
    ranks = pareto_ranks([[entry.loss for entry in row] for row in rows])
    return [row for row, rank in zip(rows, ranks, strict=True) if rank == 0]
