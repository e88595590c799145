"""Spaces, to Optuna and back. Its samplers and storages see real names and values where they can."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tune.core.errors import ConfigError
from tune.search._history import Record
from tune.space import constructors
from tune.space.domains import Choice, Continuous, Numeric, Stepped
from tune.space.space import Point, Space
from tune.space.values import flatten, merged

Described = tuple[dict[str, Any], dict[str, Any]]
"""A trial's parameters and their distributions."""


def translate(given: Any) -> Any:
    from optuna import distributions

    if isinstance(given, Mapping):
        return {name: translate(item) for name, item in given.items()}
    if isinstance(given, distributions.CategoricalDistribution):
        return constructors.choice(given.choices)
    if not isinstance(given, distributions.IntDistribution | distributions.FloatDistribution):
        return given
    is_int = isinstance(given, distributions.IntDistribution)
    low, high, step = given.low, given.high, given.step
    if given.single():
        return low
    if step is None:
        return (constructors.loguniform if given.log else constructors.uniform)(low, high)
    if isinstance(low, int) and isinstance(high, int) and is_int:
        if step == 1:
            return (constructors.qlograndint if given.log else constructors.qrandint)(low, high)
        return constructors.choice(range(low, high + 1, int(step)))
    if abs(low / step - round(low / step)) < 1e-9:
        return constructors.quniform(low, high, step)
    # Optuna's steps count from the lower bound, and ours from zero.
    return constructors.choice(
        [float(f"{low + index * step:.13g}") for index in range(round((high - low) / step) + 1)]
    )


@dataclass(frozen=True)
class _Parameter:
    distribution: Any
    to_optuna: Callable[[Any], Any]
    from_optuna: Callable[[Any], float]


def _parameter(domain: Numeric | Choice) -> _Parameter:
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    if isinstance(domain, Choice):
        options = domain.categories
        if isinstance(options, range):
            low, high = sorted((options[0], options[-1]))
            distribution = IntDistribution(low, high, step=abs(options.step))
            return _Parameter(distribution, options.__getitem__, options.index)
        is_plain = all(
            item is None or (type(item) in (bool, int, float, str) and item == item) for item in options
        )
        if is_plain and len(set(options)) == len(options):
            return _Parameter(CategoricalDistribution(options), options.__getitem__, options.index)
        return _Parameter(CategoricalDistribution(range(domain.count)), int, int)
    if isinstance(domain, Continuous):
        return _Parameter(FloatDistribution(domain.lower, domain.upper, domain.log), float, domain.nearest)
    if isinstance(domain, Stepped) and domain.integer and (domain.step == 1 or not domain.log):
        whole = IntDistribution(int(domain.lower), int(domain.upper), domain.log, int(domain.step))
        return _Parameter(whole, int, domain.nearest)
    if isinstance(domain, Stepped):
        real = FloatDistribution(domain.lower, domain.upper, domain.log, None if domain.log else domain.step)
        return _Parameter(real, float, domain.nearest)
    return _Parameter(
        FloatDistribution(0, 1), domain.to_unit, lambda unit: domain.from_unit(min(max(unit, 1e-4), 1 - 1e-4))
    )


def _suggest(trial: Any, name: str, distribution: Any) -> Any:
    if hasattr(distribution, "choices"):
        return trial.suggest_categorical(name, distribution.choices)
    suggest = trial.suggest_int if isinstance(distribution.low, int) else trial.suggest_float
    return suggest(name, distribution.low, distribution.high, step=distribution.step, log=distribution.log)


class FixedSpace:
    """One of our spaces, asked for parameter by parameter, so that Optuna sees only the active ones."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._parameters = {item.name: _parameter(item.domain) for item in space.parameters}

    def suggest(self, trial: Any) -> Point:
        point: Point = {}
        for item in self._space.parameters:
            if item.is_active(point):
                parameter = self._parameters[item.name]
                point[item.name] = parameter.from_optuna(_suggest(trial, item.name, parameter.distribution))
        return point

    def describe(self, point: Point) -> Described:
        return (
            {name: self._parameters[name].to_optuna(value) for name, value in point.items()},
            {name: self._parameters[name].distribution for name in point},
        )

    def of_record(self, record: Record) -> Described:
        return self.describe(record.point)


class FunctionSpace:
    """A define-by-run function. A name `a/b` is `config["a"]["b"]`."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def suggest(self, trial: Any, constants: Space, seed: int) -> dict[str, Any]:
        returned = self._function(trial)
        if not isinstance(returned, Mapping | None):
            raise ConfigError(
                f"OptunaSearch's space function returned {returned!r}. It must only suggest values, and "
                "return None or a dict; the training goes in the trainable."
            )
        config = constants.tree
        for name, value in trial.params.items():
            for key in reversed(name.split("/")):
                value = {key: value}
            config = merged(config, value)
        return Space(merged(config, returned or {})).decode({}, seed)

    def of_record(self, record: Record) -> Described:
        """Nothing, if the function could not have given this config."""
        from optuna.trial import FixedTrial

        trial = FixedTrial(flatten(record.config))
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("error", ".*out of the range")
                self._function(trial)
        except (ValueError, UserWarning):
            return {}, {}
        return trial.params, trial.distributions
