"""Whether tuning beat the baseline: by the fresh runs if they are up to date, and else by the search."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum

from tune.core.pareto import FrontRow
from tune.core.ranking import Constraint, Objective, dominates
from tune.core.standings import Leaderboard, Standing, is_shorter, standing
from tune.core.state import ExperimentState
from tune.core.trial import Status, Trial
from tune.space.values import identity_of
from tune.views.verdict import Finalist, Verdict


class Outcome(StrEnum):
    """How the best tuned config compares with the baseline."""

    BETTER = "better"
    TIED = "tied"
    WORSE = "worse"
    """These three are by the gain's interval."""
    UNCONFIRMED = "unconfirmed"
    """There is a gain, above or below 0, and nothing says how much of it is luck."""
    BASELINE_FAILED = "baseline_failed"
    BASELINE_UNFINISHED = "baseline_unfinished"
    """It is still to end, was cut short, or had a lower limit than the tuned config."""
    NO_RIVAL = "no_rival"
    """No other config has a score that could be set against the baseline's."""


@dataclass(frozen=True)
class Comparison:
    """The baseline against the best tuned config. A gain is above 0 where tuning helped; NaN is unknown."""

    outcome: Outcome
    objective: Objective
    baseline: Trial
    baseline_score: float = math.nan
    tuned: Trial | None = None
    tuned_score: float = math.nan
    interval: tuple[float, float] = (math.nan, math.nan)
    gains: dict[int, float] = field(default_factory=dict)
    """By fresh seed, where both have a score. Empty if the scores are the search's."""
    search_gain: float = math.nan
    broken: Sequence[Constraint] = ()
    """The constraints that the baseline breaks."""
    is_fresh: bool = False
    """Whether it rests on fresh runs."""
    others: Sequence[Comparison] = ()
    """The same two configs by each further objective."""

    @property
    def gain(self) -> float:
        """In the metric's units."""
        difference = self.baseline_score - self.tuned_score
        return difference if self.objective.mode == "min" else 0.0 - difference


def comparison_of(
    state: ExperimentState, board: Leaderboard, verdict: Verdict | None, front: list[FrontRow]
) -> Comparison | None:
    """None if the experiment has no baseline."""
    if (config_id := state.baselines.config_id) is None:
        return None
    if len(state.objectives) > 1:
        return _against_front(state, board, config_id, front)
    if verdict is not None and verdict.baseline is not None and verdict.is_current:
        return _by_fresh_runs(verdict, verdict.baseline)
    baseline = board.standing_of(config_id)
    confirmed = [board.standing_of(verdict.winner.trial.config_id)] if verdict and verdict.winner else []
    rivals = (each for each in (*confirmed, *board.leaders()) if _is_rival(each, baseline, board))
    return _by_search(state, board.objective, baseline, next(rivals, None))


def _is_rival(other: Standing, baseline: Standing, board: Leaderboard) -> bool:
    """An early score counts only if it is the winner's. A search may also draw the baseline's config."""
    is_comparable = other.can_win and (other.is_final or board.by_last_score or other == board.winner)
    return is_comparable and not _is_same_config(other.trials[0], baseline.trials[0])


def _is_same_config(first: Trial, second: Trial) -> bool:
    return first.config_id == second.config_id or identity_of(first.config) == identity_of(second.config)


def _by_search(
    state: ExperimentState, objective: Objective, baseline: Standing, rival: Standing | None
) -> Comparison:
    trial = baseline.trials[0]
    if not baseline.scored and all(each.is_trained_in_full or _has_failed(each) for each in baseline.trials):
        return Comparison(Outcome.BASELINE_FAILED, objective, trial)
    if not baseline.scored or not baseline.is_final or (rival and _had_lower_limit(baseline, rival)):
        return Comparison(Outcome.BASELINE_UNFINISHED, objective, trial)
    assert state.run is not None
    broken = [
        bound
        for bound in state.run.constraints
        if any(bound.violation(each.progress.latest) for each in baseline.trials)
    ]
    alone = Comparison(Outcome.NO_RIVAL, objective, trial, baseline.score(objective), broken=broken)
    if rival is None:
        return alone
    found = replace(
        alone,
        outcome=Outcome.UNCONFIRMED,
        baseline_score=_score_beside(baseline, rival, objective),
        tuned=rival.trials[0],
        tuned_score=_score_beside(rival, baseline, objective),
    )
    return replace(found, search_gain=found.gain)


def _score_beside(own: Standing, other: Standing, objective: Objective) -> float:
    """With `seeds_per_config`, the mean over the seeds on which both have a score, if there are any."""
    seeds = {trial.replicate for trial in other.trials}
    shared = [trial for trial in own.trials if trial.replicate in seeds]
    return standing(shared or own.trials, objective).score(objective)


def _has_failed(trial: Trial) -> bool:
    return trial.status is Status.ERROR


def _had_lower_limit(baseline: Standing, rival: Standing) -> bool:
    """A resume has raised the limit, and the baseline has not been trained further."""
    limits = {(conditions := each.trials[0].conditions) and conditions.limits for each in (baseline, rival)}
    return len(limits) > 1 and is_shorter(baseline, rival)


def _by_fresh_runs(verdict: Verdict, baseline: Finalist) -> Comparison:
    alone = Comparison(
        Outcome.NO_RIVAL,
        verdict.objective,
        baseline.trial,
        baseline.mean,
        broken=baseline.broken,
        is_fresh=True,
    )
    if not baseline.scores:
        return replace(alone, outcome=Outcome.BASELINE_FAILED)
    rivals = (
        (place, each)
        for place, each in enumerate(verdict.finalists)
        if each.can_win and verdict.gains[place] and not _is_same_config(each.trial, baseline.trial)
    )
    if (found := next(rivals, None)) is None:
        return alone
    place, rival = found
    gains = verdict.gains[place]
    low, high = (math.nan, math.nan) if verdict.ignores_seed else verdict.gain_intervals[place]
    is_comparable = baseline.search_was_full and rival.search_was_full
    return replace(
        alone,
        outcome=_outcome(low, high),
        baseline_score=baseline.mean_on(gains),
        tuned=rival.trial,
        tuned_score=rival.mean_on(gains),
        interval=(low, high),
        gains=gains,
        search_gain=verdict.sign * (baseline.search_score - rival.search_score)
        if is_comparable
        else math.nan,
    )


def _outcome(low: float, high: float) -> Outcome:
    if math.isnan(low):
        return Outcome.UNCONFIRMED
    return Outcome.BETTER if low > 0 else Outcome.WORSE if high < 0 else Outcome.TIED


def _against_front(
    state: ExperimentState, board: Leaderboard, config_id: int, front: list[FrontRow]
) -> Comparison:
    """The rival is the front's first that is at least as good in every objective, if there is one."""
    row = [standing(board.standing_of(config_id).trials, objective) for objective in state.objectives]
    losses = [entry.loss for entry in row]
    better = next((other for other in front if dominates([entry.loss for entry in other], losses)), None)
    first, *others = comparisons = [
        _by_search(state, objective, row[place], better[place] if better else None)
        for place, objective in enumerate(state.objectives)
    ]
    failed = (each for each in comparisons if each.outcome is Outcome.BASELINE_FAILED)
    return next(failed, replace(first, others=others))
