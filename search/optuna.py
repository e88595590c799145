"""Optuna's samplers."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from tune.core.errors import ConfigError, did_you_mean
from tune.core.events import Event, RunEnded, TrialCreated
from tune.core.policy import PerObjective
from tune.core.searcher import Suggestion
from tune.core.seeds import derive_seed
from tune.core.trial import Trial
from tune.search._adapter import Adapter, require
from tune.search._model_based import Configs, Folder
from tune.search._optuna_space import FixedSpace, FunctionSpace, translate
from tune.search._optuna_study import Study, random_study
from tune.space.space import Point, Space
from tune.space.values import fingerprint, flatten, merged

__all__ = ["OptunaSearch"]

_MOST_ASKS = 3
_MOST_RANDOM_CALLS = 200
"""A function whose sampler repeats itself is called at random. After so many repeats, it is used up."""


class OptunaSearch(Adapter):
    """An Optuna sampler: TPE, unless you give another.

    Args:
        space: A dict of Optuna's distributions, or a function that calls `trial.suggest_*` and returns
            None or a dict of further values.
        metric: The result to optimize, or a list of them, if not the run's.
        mode: "min" or "max", or one for each metric, if not the run's.
        points_to_evaluate: Configs to try first.
        sampler: An Optuna sampler, with its own seed. A copy is used.
        study_name: The study's name in `storage`: "optuna", unless given.
        storage: An Optuna storage or its URL, to keep the study in as well.
        seed: A seed for the default sampler, in place of the run's.
        evaluated_rewards: The metric of each of `points_to_evaluate`, which are then not run.
        warm_start: The folder of an earlier experiment to learn from.
        max_concurrent: The most trials to run at once.
    """

    _several_objectives = True

    def __init__(
        self,
        space: Any = None,
        metric: PerObjective | None = None,
        mode: PerObjective | None = None,
        points_to_evaluate: Configs | None = None,
        sampler: Any = None,
        study_name: str | None = None,
        storage: Any = None,
        seed: int | None = None,
        evaluated_rewards: Sequence[Any] | None = None,
        *,
        warm_start: Folder | None = None,
        max_concurrent: int | None = None,
    ) -> None:
        optuna = require("optuna", "optuna", type(self).__name__)
        super().__init__(
            space, metric, mode, points_to_evaluate, seed, warm_start, max_concurrent, evaluated_rewards
        )
        if sampler is not None and not isinstance(sampler, optuna.samplers.BaseSampler):
            raise ConfigError(f"sampler must be an Optuna sampler, such as TPESampler(), not {sampler!r}.")
        if sampler is not None and seed is not None:
            raise ConfigError(
                "seed is for the default sampler. Give your sampler the seed: TPESampler(seed=...)."
            )
        self.sampler = None if sampler is None else type(sampler).__name__
        self.study_name = study_name
        self._sampler, self._storage = sampler, storage  # A storage's URL may hold a password.

    def _translate(self, space: Any) -> dict[str, Any]:
        if not isinstance(space, Mapping):
            raise ConfigError(
                f"OptunaSearch's space must be a dict of distributions or a function, not {space!r}."
            )
        return dict(translate(space))

    def _own_ranges(self) -> dict[str, Any]:
        if not callable(self.space):
            return super()._own_ranges()
        if self.context.space.parameters:
            raise ConfigError(
                "With a function as OptunaSearch's space, all ranges go in it, and none in the config."
            )
        return {}

    def _whole_space(self, config: Space) -> Space:
        if isinstance(self._view, FixedSpace):
            return super()._whole_space(config)
        return Space(merged(config.tree, self._view.steady_ranges))

    def _check_space(self) -> None:
        if not callable(self.space):
            super()._check_space()

    def _start(self) -> None:
        self._view = FunctionSpace(self.space) if callable(self.space) else FixedSpace(self._space)
        self._study: Study | None = None
        self._replays = 0
        self._known: set[str] = set()
        if self.study_name is not None and self._storage is None:
            self.context.notify("OptunaSearch's study_name has no effect without storage.")

    def observe(self, event: Event, trial: Trial | None) -> None:
        super().observe(event, trial)
        if isinstance(event, RunEnded) and self._study is not None and self._storage is not None:
            self._history.refresh()
            self._informed_study()

    def _remember(self, event: Event, trial: Trial | None) -> None:
        super()._remember(event, trial)
        replaced = event.search_note.get("replaced") if isinstance(event, TrialCreated) else None
        if replaced and trial is not None and isinstance(self._view, FunctionSpace):
            self._view.remember(trial.config, replaced)

    def caught_up(self) -> None:
        super().caught_up()
        self._study = self._open_study()  # Now, so that a storage's faults show before any trial starts.

    def _open_study(self) -> Study:
        from optuna.samplers import TPESampler

        past = len(self._history.records)
        if self._sampler is None:
            sampler = TPESampler(seed=derive_seed(self._seed, "optuna", past))
        else:
            # A sampler with its own seed starts again with the suggestions that it made before a resume.
            sampler, self._replays = copy.deepcopy(self._sampler), past
        study = Study(sampler, self._history.objectives, self.study_name or "optuna", self._storage)
        study.check_holds(self._view.distributions)
        return study

    def _informed_study(self) -> Study:
        """The study, once it has been told of the trials that have ended."""
        study = self._study = self._study or self._open_study()
        history = self._history
        if isinstance(self._view, FunctionSpace):
            records = history.records[self._records_seen :]
            self._known.update(fingerprint(self._view.of_record(record)[0]) for record in records)
        for record in self._newly_ended():
            losses = history.scores[record.index, : len(history.objectives)].tolist()
            study.tell(record, self._view.of_record(record), losses)
        return study

    def _discard(self, study: Study, trial: Any) -> None:
        self._replays = max(self._replays - 1, 0)
        study.discard(trial)

    def _ask(self, seed: int) -> Point | None:
        assert isinstance(self._view, FixedSpace)
        study = self._informed_study()
        for _ in range(_MOST_ASKS + self._replays):
            point = self._view.suggest(trial := study.ask())
            if not self._history.is_taken(point):
                study.keep(trial, self._view.describe(point)[0])
                break
            self._discard(study, trial)
        return point

    def _skips(self, given: dict[str, Any]) -> bool:
        return isinstance(self._view, FixedSpace) and super()._skips(given)

    def _next_given(self, seed: int) -> Suggestion | None:
        if isinstance(self._view, FixedSpace):
            return super()._next_given(seed)
        if not self._waiting:
            return None
        self._informed_study().enqueue(values := flatten(given := self._waiting.popleft()))
        if (suggestion := self._next_new(seed)) is None:
            return None
        names = flatten(suggestion.config)
        for name in sorted(values.keys() - names.keys()):
            self.context.notify(
                f"points_to_evaluate has {name!r}, which OptunaSearch's space function did not suggest."
                f"{did_you_mean(name, names)}"
            )
        return Suggestion(suggestion.config, {**suggestion.note, "given": fingerprint(given)})

    def _next_new(self, seed: int) -> Suggestion | None:
        if isinstance(self._view, FixedSpace):
            return super()._next_new(seed)
        study, asks = self._informed_study(), _MOST_ASKS + self._replays
        for attempt in range(asks + _MOST_RANDOM_CALLS):
            is_sampled = attempt < asks
            trial = study.ask() if is_sampled else random_study(derive_seed(seed, "random", attempt)).ask()
            config, replaced = self._view.suggest(trial, self._space, seed)
            if (key := fingerprint(trial.params)) not in self._known:
                self._known.add(key)
                if is_sampled:
                    study.keep(trial, trial.params)
                return Suggestion(config, {"replaced": replaced} if replaced else {})
            if is_sampled:
                self._discard(study, trial)
        return None
