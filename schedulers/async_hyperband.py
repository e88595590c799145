"""Asynchronous successive halving (Li et al., 2020, arXiv:1810.05934)."""

from __future__ import annotations

import math
from bisect import bisect_right
from dataclasses import dataclass, field

from tune.core import events as ev
from tune.core.errors import ConfigError
from tune.core.policy import RunContext
from tune.core.ranking import Objective
from tune.core.result import ITERATION, Result
from tune.core.scheduler import Resume, Start, Work
from tune.core.trial import Decision, Trial
from tune.schedulers import _settings
from tune.schedulers._rungs import ParetoRung, Rung, Score, SortedRung
from tune.schedulers._timed import TimedScheduler

__all__ = ["ASHAScheduler", "AsyncHyperBandScheduler"]


@dataclass(slots=True)
class _Bracket:
    rungs: list[Rung]
    cost: float
    """What a trial trains on average, as a share of `max_t`."""
    trials: int = 0


@dataclass(slots=True)
class _Arrival:
    rung: Rung
    index: int
    """Of the result that was recorded."""
    held: bool
    """Told to pause, and not promoted since."""


@dataclass(slots=True)
class _Climber:
    bracket: _Bracket
    arrivals: list[_Arrival] = field(default_factory=list)
    is_paused: bool = False


class ASHAScheduler(TimedScheduler):
    """Lets the best `1 / reduction_factor` of the trials at each rung go on, and never waits for any.

    Args:
        time_attr: The key of the results that measures training. It must not go down.
        metric, mode: What to compare. By default the run's; several are ranked by non-dominated front.
        max_t: Where a trial is fully trained.
        grace_period: The first rung. The others lie at `grace_period * reduction_factor**k`.
        reduction_factor: One trial in this many goes on at each rung.
        brackets: How many ladders to run side by side. Each further one starts a rung higher.
        stop_last_trials: Whether to stop trials at `max_t`. If not, they run until they end.
        promote: Pause trials that are behind, and resume them if they come to be among the best, as in the
            paper. This needs checkpoints. By default they are stopped.
    """

    def __init__(
        self,
        time_attr: str = ITERATION,
        metric: str | None = None,
        mode: str | None = None,
        max_t: float = 100,
        grace_period: float = 1,
        reduction_factor: float = 4,
        brackets: int = 1,
        stop_last_trials: bool = True,
        *,
        promote: bool = False,
    ) -> None:
        super().__init__(time_attr, metric, mode)
        self.max_t = _settings.number("max_t", max_t, above=0)
        self.grace_period = _settings.number("grace_period", grace_period, above=0)
        self.reduction_factor = _settings.reduction_factor(reduction_factor)
        self.brackets = _settings.count("brackets", brackets)
        self.stop_last_trials = _settings.flag("stop_last_trials", stop_last_trials)
        self.promote = _settings.flag("promote", promote)
        if self.grace_period > self.max_t:
            raise ConfigError(
                f"grace_period ({grace_period}) is above max_t ({max_t}), so no trial would reach a rung. "
                "Lower grace_period or raise max_t."
            )

    def limits(self) -> dict[str, float]:
        return {self.time_attr: self.max_t} if self.stop_last_trials else {}

    def setup(self, context: RunContext) -> None:
        super().setup(context)
        self._eta = _settings.exact(self.reduction_factor)
        levels, level = [], _settings.exact(self.grace_period)
        while level < _settings.exact(self.max_t):
            levels.append(_settings.plain(level))
            level *= self._eta
        usable = min(self.brackets, len(levels) + 1)
        if usable < self.brackets:
            context.notify(f"ASHA runs {usable} brackets, not {self.brackets}: no more fit below max_t.")
        self._brackets = [self._bracket(levels[skipped:]) for skipped in range(usable)]
        self._climbers: dict[str, _Climber] = {}

    def _choose_objectives(self) -> tuple[Objective, ...]:
        if self.metric is None and self.mode is None and len(self.context.objectives) > 1:
            return self.context.objectives
        return super()._choose_objectives()

    def _first_judgement(self) -> tuple[str, float]:
        return "grace_period", self.grace_period

    def _bracket(self, levels: list[float]) -> _Bracket:
        kind = SortedRung if len(self._objectives) == 1 else ParetoRung
        cost = (len(levels) + 1) * self.reduction_factor ** -len(levels)
        return _Bracket([kind(level, self._eta) for level in levels], cost)

    def decide(self, trial: Trial, result: Result) -> Decision:
        climber = self._climbers[trial.trial_id]
        rung = self._new_rung(climber, result)
        if rung is None:
            # A crash can restart a trial between the order to pause and the pause.
            is_held = climber.arrivals and climber.arrivals[-1].held
            return Decision.PAUSE if is_held else Decision.CONTINUE
        score = self._score(result)
        if score[0] == math.inf:
            return Decision.STOP
        if self.promote:
            return Decision.CONTINUE if self._is_next(climber.bracket, rung, score) else Decision.PAUSE
        return Decision.CONTINUE if rung.would_pass(score) else Decision.STOP

    def _is_next(self, bracket: _Bracket, rung: Rung, score: Score) -> bool:
        """Whether its own worker, once free, would promote this trial before any other."""
        higher = (other for other in bracket.rungs if other.level > rung.level)
        return rung.would_be_promoted(score) and not any(other.promotable() for other in higher)

    def next_work(self, can_start: bool) -> Work | None:
        if self.promote:
            for bracket in self._brackets:
                for rung in reversed(bracket.rungs):
                    if trial_id := rung.promotable():
                        return Resume(trial_id)
            if not self._climbers:
                self._warn_of_too_few_trials()
        if not can_start:
            return None
        if len(self._brackets) == 1:
            return Start()
        # Brackets get equal shares of the training, so the aggressive ones get more trials.
        spent = [bracket.trials * bracket.cost for bracket in self._brackets]
        return Start({"bracket": spent.index(min(spent))})

    def _warn_of_too_few_trials(self) -> None:
        needed = 1
        for _ in self._brackets[-1].rungs:
            needed = math.ceil(needed * self._eta)
        if self._planned is not None and self._planned < needed:
            self.context.notify(
                f"With promote=True it takes {needed} trials to be sure that one reaches max_t, and this run "
                f"has {self._planned}. Raise num_samples or grace_period."
            )

    def observe(self, event: ev.Event, trial: Trial | None) -> None:
        super().observe(event, trial)
        if trial is None:
            return
        if isinstance(event, ev.TrialCreated):
            bracket = self._brackets[event.schedule_note.get("bracket", 0)]
            bracket.trials += 1
            self._climbers[trial.trial_id] = _Climber(bracket)
            return
        climber = self._climbers[trial.trial_id]
        if isinstance(event, ev.Reported):
            if (rung := self._new_rung(climber, trial.last_result)) is not None:
                rung.add(trial.trial_id, self._score(trial.last_result))
                climber.arrivals.append(_Arrival(rung, event.index, event.decision is Decision.PAUSE))
        elif isinstance(event, ev.TrialRewound):
            while climber.arrivals and climber.arrivals[-1].index >= event.kept:
                climber.arrivals.pop().rung.remove(trial.trial_id)
        elif isinstance(event, ev.TrialPaused | ev.TrialStarted | ev.TrialEnded):
            self._set_paused(climber, trial.trial_id, isinstance(event, ev.TrialPaused))

    def _set_paused(self, climber: _Climber, trial_id: str, paused: bool) -> None:
        if climber.arrivals and paused != climber.is_paused:
            climber.is_paused = climber.arrivals[-1].held = paused
            climber.arrivals[-1].rung.set_waiting(trial_id, paused)

    def _new_rung(self, climber: _Climber, result: Result) -> Rung | None:
        """The highest rung that a result reaches, if the trial is new there. Rungs jumped over stay empty."""
        if (time := self._scored_time(result)) is None:
            return None
        rungs = climber.bracket.rungs
        reached = bisect_right(rungs, time, key=lambda rung: rung.level)
        if not reached or (climber.arrivals and climber.arrivals[-1].rung.level >= rungs[reached - 1].level):
            return None
        return rungs[reached - 1]

    def _score(self, result: Result) -> Score:
        score = tuple([objective.loss(result) for objective in self._objectives])
        return (math.inf,) * len(score) if math.inf in score else score


AsyncHyperBandScheduler = ASHAScheduler
