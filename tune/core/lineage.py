"""The configs that a trial's weights were trained with, followed back through every clone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tune.core import events as ev
from tune.core.errors import ConfigError, did_you_mean
from tune.core.policy import History
from tune.core.ranking import Objective
from tune.core.trial import Trial


@dataclass(frozen=True)
class Stage:
    step: int
    """How many steps had been trained when this config took over."""
    config: dict[str, Any]
    donor: str | None = None
    """The trial whose checkpoint it took over."""


@dataclass(frozen=True)
class Schedule:
    stages: tuple[Stage, ...]
    last_step: int


class Lineage:
    """The family tree of an experiment's trials."""

    def __init__(self, history: History) -> None:
        self._trials: dict[str, Trial] = {}
        self._objectives: list[Objective] = []
        self._stages: dict[str, tuple[Stage, ...]] = {}
        self._stages_by_checkpoint: dict[str, tuple[Stage, ...]] = {}
        self._results: dict[str, list[tuple[tuple[Stage, ...], int]]] = {}
        for event, trial in history:
            if isinstance(event, ev.RunStarted):
                self._objectives = event.objectives
            elif trial is not None:
                self._follow(event, trial)

    def _follow(self, event: ev.Event, trial: Trial) -> None:
        name = trial.trial_id
        self._trials[name] = trial
        if isinstance(event, ev.TrialCreated) or (isinstance(event, ev.TrialRewound) and not event.kept):
            self._stages[name], self._results[name] = (Stage(0, trial.config),), []
        elif isinstance(event, ev.TrialRewound):
            del self._results[name][event.kept :]
        elif isinstance(event, ev.Reported):
            self._results[name].append((self._stages[name], trial.progress.iteration))
        elif isinstance(event, ev.TrialCloned):
            inherited = self._stages_by_checkpoint[event.donor_checkpoint]
            trained = (stage for stage in inherited if stage.step < event.iteration)
            self._stages[name] = (*trained, Stage(event.iteration, event.config, event.donor_id))
        if isinstance(event, ev.Reported | ev.CheckpointSaved | ev.TrialCloned) and event.checkpoint:
            self._stages_by_checkpoint[event.checkpoint] = self._stages[name]

    def winner(self) -> str:
        """The id of the trial with the best last score."""
        if len(self._objectives) != 1:
            raise ConfigError("That experiment has no single metric to pick a winner by. Pass trial_id=.")
        objective = self._objectives[0]
        scored = [
            trial for trial in self._trials.values() if trial.role == "search" and trial.progress.scored
        ]
        if not scored:
            raise ConfigError(f"No trial of that experiment reported {objective.metric!r}, so none has won.")
        return min(scored, key=lambda trial: objective.loss(trial.progress.scored)).trial_id

    def schedule(self, trial_id: str) -> Schedule:
        """What led to the trial's last result. A clone that it never trained on is left out."""
        if trial_id not in self._trials:
            raise ConfigError(f"There is no trial {trial_id!r}.{did_you_mean(trial_id, self._trials)}")
        results = self._results[trial_id]
        return Schedule(*results[-1]) if results else Schedule(self._stages[trial_id], 0)
