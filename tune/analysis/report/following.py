"""Follows a view, and tells when what was made from it is out of date.

What takes a pass over all trials is done once in a round. A large experiment begins a round when its journal
has grown by a share, so the work for each new record stays the same.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from tune.analysis.report.rows import Rows, fate
from tune.core.ranking import dominates
from tune.core.result import reported_values
from tune.core.trial import Trial
from tune.views.experiment import ExperimentView

SMALL = 500
"""With no more trials than this, every change begins a round."""
_GROWTH = 1.02
_MOST_METRICS = 1000


class Follower:
    """For a view whose first run has begun. Call `catch_up` after the view has changed."""

    def __init__(self, view: ExperimentView) -> None:
        self.view = view
        self.rows = Rows(view)
        self.metrics: dict[str, bool] = {}
        """What the trials have reported, each with whether it has been a number."""
        self.round = 0
        self.phase: tuple[Any, ...] = ()
        """Differs once a run has begun, paused or ended."""
        self.counts: Counter[str] = Counter()
        """The trials, by their fates."""
        self.failures = 0
        self.upsets = 0
        """These two count the changes that may bear on the failures, and on the answer."""
        self.front: dict[int, list[float]] = {}
        """By config, the losses on the Pareto front as it was last shown."""
        self._version = -1
        self._size = 0
        self._fates: dict[str, str] = {}
        self._kept: dict[str, tuple[Any, Any]] = {}
        self.catch_up()

    def catch_up(self) -> None:
        """Takes in the trials that have changed."""
        view = self.view
        if view.version == self._version:
            return
        for trial_id in reversed(view.changed_since(self._version)):
            self._take(view.state[trial_id])
        self._version = view.version
        phase = (
            view.run,
            [*view.state.further_ranges],
            view.is_live,
            view.state.ended,
            view.state.steering.is_paused,
        )
        if self.phase[:2] != phase[:2]:
            self.rows = Rows(view)
        if phase != self.phase or len(view.state.trials) <= SMALL or view.reader.size > _GROWTH * self._size:
            self.round += 1
            self.phase = phase
            self._size = view.reader.size

    def _take(self, trial: Trial) -> None:
        state = self.view.state
        before = self._fates.get(trial.trial_id)
        after = self._fates[trial.trial_id] = fate(self.view, trial)
        self.counts[after] += 1
        self.counts.subtract(filter(None, [before]))
        self.failures += before != after and "failed" in (before, after)
        is_baseline = trial.config_id == state.baselines.config_id
        self.upsets += trial.role != "search" or is_baseline or self._may_move_front(trial)
        if len(self.metrics) < _MOST_METRICS:
            for name, value in reported_values(trial.progress.latest).items():
                self.metrics[name] = self.metrics.get(name, False) or isinstance(value, int | float)

    def _may_move_front(self, trial: Trial) -> bool:
        if len(objectives := self.view.state.objectives) < 2 or not trial.is_finished:
            return False
        losses = [goal.loss(trial.progress.scored) for goal in objectives]
        return trial.config_id in self.front or not any(
            dominates(each, losses) for each in self.front.values()
        )

    def kept(self, name: str, cause: Any, make: Callable[[], Any]) -> Any:
        """What `make` gave, until the round or the cause is another."""
        if name not in self._kept or self._kept[name][0] != (self.round, cause):
            self._kept[name] = (self.round, cause), make()
        return self._kept[name][1]
