"""An Optuna study, opened quietly and told each config's outcome once."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tune.core.credentials import passwords_in
from tune.core.errors import ConfigError
from tune.core.ranking import Objective
from tune.search._history import Outcome, Record
from tune.space.values import fingerprint

Described = tuple[dict[str, Any], dict[str, Any]]
"""A trial's parameters and their distributions."""

_USE_ANOTHER = "Give OptunaSearch another study_name; it is told the trials so far."


def random_study(seed: int, fixed: dict[str, Any] | None = None) -> Any:
    """Its first trial has the `fixed` values."""
    import optuna

    study = _quiet_study(sampler=optuna.samplers.RandomSampler(seed=seed))
    if fixed:
        study.enqueue_trial(fixed)
    return study


def _quiet_study(**settings: Any) -> Any:
    import optuna

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(max(verbosity, optuna.logging.WARNING))
    try:
        return optuna.create_study(**settings)
    finally:
        optuna.logging.set_verbosity(verbosity)


class Study:
    def __init__(self, sampler: Any, objectives: Sequence[Objective], name: str, storage: Any) -> None:
        import optuna

        from tune.search._optuna_samplers import StoppableStudy

        directions = [f"{objective.mode}imize" for objective in objectives]
        try:
            opened = optuna.storages.get_storage(storage)
            _quiet_study(directions=directions, study_name=name, storage=opened, load_if_exists=True)
            self._study = StoppableStudy(name, opened, sampler)
        except Exception as error:
            # Not chained, since the library's error may show the URL.
            raise ConfigError(
                f"OptunaSearch cannot open its storage ({_without_secrets(error, storage)}). "
                "Give it an Optuna storage, or a URL such as 'sqlite:///study.db'."
            ) from None
        if (found := [direction.name.lower() for direction in self._study.directions]) != directions:
            raise ConfigError(
                f"The stored study {name!r} is to {', '.join(found)}, and this search is to "
                f"{', '.join(directions)}. {_USE_ANOTHER}"
            )
        self._objectives = objectives
        self._awaited: dict[str, Any] = {}
        stored = self._study.get_trials(False)
        self._stored = {_identity(trial.params, trial.state, trial.values) for trial in stored}
        self._left_running = {
            fingerprint(trial.params): trial for trial in stored if trial.state.name == "RUNNING"
        }

    @property
    def sampler(self) -> Any:
        return self._study.sampler

    @property
    def is_stopped(self) -> bool:
        """Whether the sampler has ended the search."""
        return self._study.is_stopped

    def check_holds(self, distributions: Mapping[str, Any]) -> None:
        """Optuna lets a stored parameter change its bounds, but not its kind or its options."""
        from optuna.distributions import check_distribution_compatibility

        for trial in self._study.get_trials(False):
            for name in trial.distributions.keys() & distributions.keys():
                try:
                    check_distribution_compatibility(trial.distributions[name], distributions[name])
                except ValueError:
                    raise ConfigError(
                        f"The stored study {self._study.study_name!r} has another kind of range, or other "
                        f"options, for {name!r}, and Optuna cannot change them. {_USE_ANOTHER}"
                    ) from None

    def enqueue(self, params: dict[str, Any]) -> None:
        self._study.enqueue_trial(params)

    def ask(self) -> Any:
        """A trial, to `keep` or `discard`."""
        return self._study.ask()

    @contextmanager
    def corrected(self, correction: Callable[[str, Any], Any]) -> Iterator[None]:
        """Meanwhile, what the sampler chooses for a parameter passes through `correction`."""
        from tune.search._optuna_samplers import Corrected

        sampler = self._study.sampler
        self._study.sampler = Corrected(sampler, correction)
        try:
            yield
        finally:
            self._study.sampler = sampler

    def keep(self, trial: Any, params: dict[str, Any]) -> None:
        """It takes the outcome of the record with these parameters."""
        self._awaited[fingerprint(params)] = trial

    def discard(self, trial: Any) -> None:
        from optuna.trial import TrialState

        self._study.tell(trial, None, TrialState.FAIL)

    def tell(self, record: Record, described: Described, losses: Sequence[float]) -> None:
        from optuna.trial import Trial, TrialState, create_trial

        params, distributions = described
        # Optuna learns nothing from a failed trial, so ours has the worst of values.
        losses = [math.inf] * len(losses) if record.outcome is Outcome.FAILED else losses
        signed = [
            loss if item.mode == "min" else -loss for loss, item in zip(losses, self._objectives, strict=True)
        ]
        states = {Outcome.EARLY: TrialState.PRUNED, Outcome.UNKNOWN: TrialState.FAIL}
        state = states.get(record.outcome, TrialState.COMPLETE)
        values = signed if state is TrialState.COMPLETE else None
        steps = {record.results: signed[0]} if state is TrialState.PRUNED and len(signed) == 1 else {}
        trial = self._awaited.pop(key := fingerprint(params), None)
        if (
            trial is None and (left := self._left_running.pop(key, None)) is not None
        ):  # By a run that was killed.
            trial = Trial(self._study, left._trial_id)
        if trial is not None:
            for step, value in steps.items():
                trial.report(value, step)
            self._study.tell(trial, values, state, skip_if_finished=True)
        elif params and _identity(params, state, values) not in self._stored:
            self._study.add_trial(
                create_trial(
                    state=state,
                    values=values,
                    params=params,
                    distributions=distributions,
                    intermediate_values=steps,
                )
            )


def _identity(params: dict[str, Any], state: Any, values: Sequence[float] | None) -> str:
    """A config that was retried, or trained further, has another outcome to store."""
    scores = [f"{value:.6g}" for value in values or ()] if state.name == "COMPLETE" else None
    return fingerprint([params, state.name, scores])


def _without_secrets(error: Exception, storage: Any) -> str:
    """The error's text, less any password in the storage's URL."""
    text = f"{type(error).__name__}: {error}"
    if isinstance(storage, str):
        for password in passwords_in(storage):
            text = text.replace(password, "***")
    return text
