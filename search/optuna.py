"""Optuna's samplers."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

from tune.core.errors import ConfigError
from tune.core.events import Event, RunEnded
from tune.core.searcher import Suggestion
from tune.core.seeds import derive_seed
from tune.core.trial import Trial
from tune.search._adapter import Adapter, require
from tune.search._history import Outcome, Record
from tune.search._model_based import Configs, Folder
from tune.search._optuna_space import FixedSpace, FunctionSpace, translate
from tune.space.space import Point, Space
from tune.space.values import fingerprint, flatten

__all__ = ["OptunaSearch"]

_MOST_ASKS = 3
_MOST_ASKS_OF_A_FUNCTION = 200


class OptunaSearch(Adapter):
    """An Optuna sampler: TPE, unless you give another.

    Args:
        space: A dict of Optuna's distributions, or a function that calls `trial.suggest_*` and returns
            None or a dict of further values.
        metric: The result to optimize, if not the run's.
        mode: "min" or "max", if not the run's.
        points_to_evaluate: Configs to try first.
        sampler: An Optuna sampler, with its own seed. A copy is used.
        study_name: The study's name in `storage`.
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
        metric: str | None = None,
        mode: str | None = None,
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

    def _search_space(self) -> Space:
        if not callable(self.space):
            return super()._search_space()
        if self.context.space.parameters:
            raise ConfigError(
                "With a function as OptunaSearch's space, all ranges go in it, and none in the config."
            )
        return self.context.space

    def _check_space(self) -> None:
        if not callable(self.space):
            super()._check_space()

    def _start(self) -> None:
        self._study: Any = None
        self._replays = 0
        self._asked: dict[str, Any] = {}
        self._known: set[str] = set()
        self._view = FunctionSpace(self.space) if callable(self.space) else FixedSpace(self._space)

    def observe(self, event: Event, trial: Trial | None) -> None:
        super().observe(event, trial)
        if isinstance(event, RunEnded) and self._study is not None and self._storage is not None:
            self._history.refresh()
            self._tell_news()

    def _ask(self, seed: int) -> Point | None:
        assert isinstance(self._view, FixedSpace)
        self._tell_news()
        for _ in range(_MOST_ASKS + self._replays):
            trial = self._study.ask()
            point = self._view.suggest(trial)
            if not self._history.is_taken(point):
                self._asked[fingerprint(self._view.describe(point)[0])] = trial
                break
            self._discard(trial)
        return point

    def _next_given(self, seed: int) -> Suggestion | None:
        if isinstance(self._view, FixedSpace):
            return super()._next_given(seed)
        if not self._waiting:
            return None
        self._tell_news()
        self._study.enqueue_trial(flatten(given := self._waiting.popleft()))
        suggestion = self._next_new(seed)
        return None if suggestion is None else Suggestion(suggestion.config, {"given": fingerprint(given)})

    def _next_new(self, seed: int) -> Suggestion | None:
        if isinstance(self._view, FixedSpace):
            return super()._next_new(seed)
        self._tell_news()
        for attempt in range(_MOST_ASKS_OF_A_FUNCTION + self._replays):
            trial = self._study.ask()
            if attempt >= _MOST_ASKS + self._replays:
                self._discard(trial)
                trial = self._random_trial(seed + attempt)
            config = self._view.suggest(trial, self._space, seed)
            if (key := fingerprint(trial.params)) not in self._known:
                self._known.add(key)
                if trial.study is self._study:
                    self._asked[key] = trial
                return Suggestion(config)
            if trial.study is self._study:
                self._discard(trial)
        return None

    def _random_trial(self, seed: int) -> Any:
        import optuna

        return _quiet_study(sampler=optuna.samplers.RandomSampler(seed=seed)).ask()

    def _discard(self, trial: Any) -> None:
        import optuna

        self._replays = max(self._replays - 1, 0)
        self._finish(trial, None, optuna.trial.TrialState.FAIL)

    def _finish(self, trial: Any, values: list[float] | None, state: Any) -> None:
        try:
            self._study.tell(trial, values, state)
        except RuntimeError as error:
            # A sampler that has been through its grid stops the study, which works only inside optimize().
            if "Study.stop" not in str(error):
                raise

    def _open_study(self) -> None:
        import optuna

        past = len(self._history.records)
        seed = derive_seed(self._seed, "optuna", past)
        sampler = (
            optuna.samplers.TPESampler(seed=seed) if self._sampler is None else copy.deepcopy(self._sampler)
        )
        # A sampler with its own seed starts again with the suggestions that it made before a resume.
        self._replays = 0 if self._sampler is None else past
        self._study = _quiet_study(
            sampler=sampler,
            directions=[f"{objective.mode}imize" for objective in self._history.objectives],
            study_name=self.study_name,
            storage=self._storage,
            load_if_exists=True,
        )
        states = optuna.trial.TrialState.COMPLETE, optuna.trial.TrialState.PRUNED
        self._stored = {fingerprint(trial.params) for trial in self._study.get_trials(False, states)}

    def _tell_news(self) -> None:
        if self._study is None:
            self._open_study()
        if isinstance(self._view, FunctionSpace):
            records = self._history.records[self._records_seen :]
            self._known.update(fingerprint(self._view.of_record(record)[0]) for record in records)
        for record in self._newly_ended():
            self._tell(record)

    def _tell(self, record: Record) -> None:
        from optuna.trial import TrialState, create_trial

        params, distributions = self._view.of_record(record)
        objectives = self._history.objectives
        losses = self._history.scores[record.index, : len(objectives)].tolist()
        # Optuna learns nothing from a failed trial, so ours has the worst of values.
        losses = [math.inf] * len(objectives) if record.outcome is Outcome.FAILED else losses
        signed = [
            loss if item.mode == "min" else -loss for loss, item in zip(losses, objectives, strict=True)
        ]
        states = {Outcome.EARLY: TrialState.PRUNED, Outcome.UNKNOWN: TrialState.FAIL}
        state = states.get(record.outcome, TrialState.COMPLETE)
        values = signed if state is TrialState.COMPLETE else None
        steps = {record.results: signed[0]} if state is TrialState.PRUNED and len(signed) == 1 else {}
        if (trial := self._asked.pop(fingerprint(params), None)) is not None:
            for step, value in steps.items():
                trial.report(value, step)
            self._finish(trial, values, state)
        elif params and fingerprint(params) not in self._stored:
            self._study.add_trial(
                create_trial(
                    state=state,
                    values=values,
                    params=params,
                    distributions=distributions,
                    intermediate_values=steps,
                )
            )


def _quiet_study(**settings: Any) -> Any:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
    try:
        return optuna.create_study(**settings)
    finally:
        optuna.logging.set_verbosity(verbosity)
