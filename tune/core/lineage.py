"""The configs that a trial's weights were trained with, followed back through every clone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tune.core import events as ev
from tune.core.curves import exact_step
from tune.core.errors import ConfigError, did_you_mean
from tune.core.policy import EventStream
from tune.core.result import Result
from tune.core.trial import Trial
from tune.space.values import identity_of


@dataclass(frozen=True)
class Stage:
    """A stretch of training with one config."""

    step: int
    """The `training_iteration` after which this config took over."""
    config: dict[str, Any]
    donor: str | None = None
    """The trial whose checkpoint it took over."""


@dataclass(frozen=True)
class Schedule:
    """The configs that one model was trained with, oldest first."""

    stages: tuple[Stage, ...]
    last_step: int

    def then(self, config: dict[str, Any], donor: str | None) -> Schedule:
        """With a new config from the last step on. It replaces one that was never trained with."""
        trained = (stage for stage in self.stages if stage.step < self.last_step)
        return Schedule((*trained, Stage(self.last_step, config, donor)), self.last_step)


def step_of(result: Result) -> int:
    """Its `training_iteration`, as a whole number."""
    return int(exact_step(result))


class Lineage:
    """The family tree of an experiment's trials."""

    def __init__(self, events: EventStream) -> None:
        self._so_far: dict[str, Schedule] = {}
        self._at_checkpoints: dict[str, Schedule] = {}
        self._at_results: dict[str, list[Schedule]] = {}
        for event, trial in events:
            if trial is not None:
                self._follow(event, trial)

    def _follow(self, event: ev.Event, trial: Trial) -> None:
        name = trial.trial_id
        if isinstance(event, ev.TrialCreated) or (isinstance(event, ev.TrialRewound) and not event.kept):
            self._so_far[name] = Schedule((Stage(0, trial.config),), 0)
            self._at_results[name] = []
        elif isinstance(event, ev.TrialRewound) and trial.saved is not None:
            self._so_far[name] = self._at_checkpoints[trial.saved.path]
            del self._at_results[name][event.kept :]
        elif isinstance(event, ev.Reported):
            self._so_far[name] = Schedule(self._so_far[name].stages, step_of(trial.last_result))
            self._at_results[name].append(self._so_far[name])
        elif isinstance(event, ev.TrialCloned):
            # A repaired journal may have lost the record of that checkpoint.
            donor = self._at_checkpoints.get(event.donor_checkpoint) or self._so_far[event.donor_id]
            inherited = Schedule(donor.stages, step_of(Result(event.metrics)))
            self._so_far[name] = inherited.then(event.config, event.donor_id)
        elif isinstance(event, ev.TrialStarted) and self._was_edited(trial):
            self._so_far[name] = self._so_far[name].then(trial.config, None)
        if isinstance(event, ev.Reported | ev.CheckpointSaved | ev.TrialCloned) and event.checkpoint:
            self._at_checkpoints[event.checkpoint] = self._so_far[name]

    def _was_edited(self, trial: Trial) -> bool:
        """Whether a resume gave it a new parameter or constant."""
        return identity_of(trial.config) != identity_of(self._so_far[trial.trial_id].stages[-1].config)

    def schedule(self, trial_id: str) -> Schedule:
        """What led to the trial's last result. A clone that it never trained on is left out."""
        if trial_id not in self._so_far:
            raise ConfigError(f"There is no trial {trial_id!r}.{did_you_mean(trial_id, self._so_far)}")
        return (self._at_results[trial_id] or [self._so_far[trial_id]])[-1]
