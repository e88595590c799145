"""An Optuna study, opened quietly and told each config's outcome once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tune.core.errors import ConfigError
from tune.core.ranking import Objective
from tune.search._history import Outcome, Record
from tune.space.values import fingerprint

Described = tuple[dict[str, Any], dict[str, Any]]
"""A trial's parameters and their distributions."""

_USE_ANOTHER = "Give OptunaSearch another study_name; it is told the trials so far."


def random_study(seed: int) -> Any:
    import optuna

    return _quiet_study(sampler=optuna.samplers.RandomSampler(seed=seed))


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
        from optuna.trial import TrialState

        directions = [f"{objective.mode}imize" for objective in objectives]
        try:
            self._study = _quiet_study(
                sampler=sampler, directions=directions, study_name=name, storage=storage, load_if_exists=True
            )
        except Exception as error:
            raise ConfigError(
                f"OptunaSearch cannot open its storage ({type(error).__name__}: {error}). "
                "Give it an Optuna storage, or a URL such as 'sqlite:///study.db'."
            ) from error
        if (found := [direction.name.lower() for direction in self._study.directions]) != directions:
            raise ConfigError(
                f"The stored study {name!r} is to {', '.join(found)}, and this search is to "
                f"{', '.join(directions)}. {_USE_ANOTHER}"
            )
        self._objectives = objectives
        self._awaited: dict[str, Any] = {}
        scored = self._study.get_trials(False, (TrialState.COMPLETE, TrialState.PRUNED))
        self._stored = {fingerprint(trial.params) for trial in scored}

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

    def keep(self, trial: Any, params: dict[str, Any]) -> None:
        """It takes the outcome of the record with these parameters."""
        self._awaited[fingerprint(params)] = trial

    def discard(self, trial: Any) -> None:
        from optuna.trial import TrialState

        self._finish(trial, None, TrialState.FAIL)

    def tell(self, record: Record, described: Described, losses: Sequence[float]) -> None:
        from optuna.trial import TrialState, create_trial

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
        if (trial := self._awaited.pop(fingerprint(params), None)) is not None:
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

    def _finish(self, trial: Any, values: list[float] | None, state: Any) -> None:
        try:
            self._study.tell(trial, values, state)
        except RuntimeError as error:
            # A sampler that has been through its grid stops the study, which works only inside optimize().
            if "Study.stop" not in str(error):
                raise
