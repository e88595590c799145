"""What the adapter must know of Optuna's samplers. This module imports Optuna."""

from __future__ import annotations

import copy
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

from optuna import samplers

from tune.core.errors import ConfigError
from tune.search._adapter import require

Correction = Callable[[str, Any], Any]
"""Gives the value to use for a parameter, from its name and what the sampler chose."""

_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_UNRESTRICTED = (
    samplers.CmaEsSampler,
    samplers.GPSampler,
    samplers.NSGAIISampler,
    samplers.NSGAIIISampler,
    samplers.QMCSampler,
    samplers.RandomSampler,
    samplers.TPESampler,
)


class _CopyableLock(threading.Condition):
    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


def _with_inner(sampler: Any) -> Iterator[Any]:
    yield sampler
    for value in vars(sampler).values():
        if isinstance(value, samplers.BaseSampler):
            yield from _with_inner(value)


def usable_copy(sampler: Any) -> Any:
    """A copy of the user's sampler that can be copied again, and pickled. Its libraries must be installed."""
    if not isinstance(sampler, samplers.BaseSampler):
        raise ConfigError(f"sampler must be an Optuna sampler, such as TPESampler(), not {sampler!r}.")
    # Optuna imports these only when the first trials have ended.
    for kind, package in ((samplers.CmaEsSampler, "cmaes"), (samplers.GPSampler, "torch")):
        if any(isinstance(each, kind) for each in _with_inner(sampler)):
            require(package, package, f"Optuna's {kind.__name__}")
    # The genetic samplers hold a lock, which cannot be copied.
    parts = (value for each in _with_inner(sampler) for value in vars(each).values())
    return copy.deepcopy(sampler, {id(part): _CopyableLock() for part in parts if isinstance(part, _LOCKS)})


def fixed_by(sampler: Any) -> dict[str, Any] | None:
    """The values that a sampler holds fixed while it roams the rest of the space.

    None for one that may keep to configs of its own, as a grid does. Nothing is tried in place of those.
    """
    if isinstance(sampler, samplers.PartialFixedSampler):
        below = fixed_by(sampler._base_sampler)
        return None if below is None else below | sampler._fixed_params
    return {} if isinstance(sampler, _UNRESTRICTED) else None


def most_replayed(sampler: Any) -> float:
    """How many trials a resume asks for again. TPE and GP are slow, and keep only a random state."""
    if isinstance(sampler, samplers.PartialFixedSampler):
        return most_replayed(sampler._base_sampler)
    limits = ((samplers.GPSampler, 30), (samplers.TPESampler, 300))
    return next((most for kind, most in limits if isinstance(sampler, kind)), math.inf)


class Corrected(samplers.BaseSampler):
    """Takes a sampler through a trial, so that its state moves on, while the trial gets known values."""

    def __init__(self, sampler: Any, correction: Correction) -> None:
        self._sampler = sampler
        self._correction = correction

    def before_trial(self, study: Any, trial: Any) -> None:
        """Lets the sampler prepare, as it would for any trial."""
        self._sampler.before_trial(study, trial)

    def infer_relative_search_space(self, study: Any, trial: Any) -> Any:
        """The parameters that the sampler chooses together."""
        return self._sampler.infer_relative_search_space(study, trial)

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> dict[str, Any]:
        """The sampler's values for those parameters, corrected."""
        chosen = self._sampler.sample_relative(study, trial, search_space)
        return {name: self._correction(name, value) for name, value in chosen.items()}

    def sample_independent(self, study: Any, trial: Any, param_name: str, param_distribution: Any) -> Any:
        """The sampler's value for any other parameter, corrected."""
        chosen = self._sampler.sample_independent(study, trial, param_name, param_distribution)
        return self._correction(param_name, chosen)
