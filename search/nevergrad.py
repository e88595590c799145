"""The gradient-free optimizers of Nevergrad."""

from __future__ import annotations

import difflib
import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tune.core.errors import ConfigError, TuneError, did_you_mean
from tune.core.events import Event, RunEnded
from tune.core.trial import Trial
from tune.search._adapter import Adapter, Axis, require, worst_of
from tune.search._evidence import estimated_losses
from tune.search._foreign_domains import mapped
from tune.search._history import Key, Outcome, key_of
from tune.search._model_based import Configs, Folder
from tune.space import constructors
from tune.space.global_random import seeded_globals
from tune.space.space import Point

__all__ = ["NevergradSearch"]

_MOST_ASKS = 10
_HOPELESS = 1e10
"""A failure's loss while there is none to compare with. Nevergrad clips at this."""
_KNOWN_TO_WORK = ("OnePlusOne", "TwoPointsDE", "CMA", "PSO", "TBPSA")


class NevergradSearch(Adapter):
    """One of Nevergrad's optimizers.

    Args:
        optimizer: Its name, its class or a configured optimizer. An instance stands for its class, its
            settings and its parametrization; `space` then lists the names of an array's entries.
        optimizer_kwargs: For its constructor. `budget` and `num_workers` are the run's unless given.
        space: An `ng.p.Dict`, an `ng.p.Instrumentation` with keywords, or a dict of parameters.
        metric: The result to optimize, if not the run's.
        mode: "min" or "max", if not the run's.
        points_to_evaluate: Configs to try first.
        seed: A seed to use in place of the run's.
        warm_start: The folder of an earlier experiment to learn from.
        max_concurrent: The most trials to run at once.
    """

    def __init__(
        self,
        optimizer: Any = "OnePlusOne",
        optimizer_kwargs: Mapping[str, Any] | None = None,
        space: Any = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: Configs | None = None,
        *,
        seed: int | None = None,
        warm_start: Folder | None = None,
        max_concurrent: int | None = None,
    ) -> None:
        ng = require("nevergrad", "nevergrad", type(self).__name__)
        if not isinstance(optimizer_kwargs, Mapping | None):
            raise ConfigError(
                f"optimizer_kwargs must be a dict, not {optimizer_kwargs!r}. A space goes in space=."
            )
        self.optimizer_kwargs = dict(optimizer_kwargs or {})
        if isinstance(optimizer, ng.optimizers.base.Optimizer):
            space = _instance_space(optimizer.parametrization, space)
            self.optimizer_kwargs = {
                "budget": optimizer.budget,
                "num_workers": optimizer.num_workers,
            } | self.optimizer_kwargs
            optimizer = getattr(optimizer, "_configured_optimizer", type(optimizer))
        registry = ng.optimizers.registry
        if not callable(optimizer) and not (isinstance(optimizer, str) and optimizer in registry):
            likely = difflib.get_close_matches(str(optimizer), registry) or _KNOWN_TO_WORK  # It has hundreds.
            raise ConfigError(f"Nevergrad has no optimizer {optimizer!r}.{did_you_mean(optimizer, likely)}")
        super().__init__(space, metric, mode, points_to_evaluate, seed, warm_start, max_concurrent)
        self._factory = registry[optimizer] if isinstance(optimizer, str) else optimizer
        self.optimizer = str(getattr(self._factory, "__name__", None) or self._factory)
        if getattr(self._factory, "no_parallelization", False):
            self.max_concurrent = 1

    def _translate(self, space: Any) -> dict[str, Any]:
        if not isinstance(tree := _tree("space", space), dict):
            raise ConfigError("NevergradSearch's space needs names, as in ng.p.Dict(x=ng.p.Scalar()).")
        return tree

    def _start(self) -> None:
        self._optimizer: Any = None
        self._asked: dict[Key, Any] = {}

    def observe(self, event: Event, trial: Trial | None) -> None:
        super().observe(event, trial)
        if isinstance(event, RunEnded):
            self._optimizer = None  # Some optimizers keep a thread until they are dropped.

    def _ask(self, seed: int) -> Point | None:
        try:
            # Nevergrad draws from numpy's global generator too.
            with seeded_globals(seed), warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="nevergrad|cma")
                if self._optimizer is None:
                    self._optimizer = self._new_optimizer(seed)
                self._tell_news()
                return self._ask_until_new()
        except Exception as error:
            self._optimizer = None
            raise TuneError(
                f"Nevergrad's {self.optimizer} raised {type(error).__name__}: {error}. "
                f"Check optimizer_kwargs, or resume with another optimizer, such as "
                f"{', '.join(_KNOWN_TO_WORK)}."
            ) from error

    def _new_optimizer(self, seed: int) -> Any:
        import nevergrad as ng

        parametrization = ng.p.Tuple(*map(_parameter, self._axes))
        parametrization.random_state = np.random.RandomState(seed)
        workers = min(self.context.parallelism, self.max_concurrent or self.context.parallelism)
        settings = {"budget": self.context.num_samples, "num_workers": workers} | self.optimizer_kwargs
        return self._factory(parametrization=parametrization, **settings)

    def _ask_until_new(self) -> Point:
        for _ in range(_MOST_ASKS):
            candidate = self._optimizer.ask()
            point = self._point(
                [axis.from_real(value) for axis, value in zip(self._axes, candidate.value, strict=True)]
            )
            if not self._history.is_taken(point):
                self._asked[key_of(point)] = candidate
                break
            # Others are not told of a repeat: they trust a point told twice over any better one told once.
            if self._optimizer.no_parallelization:
                same = (record.index for record in self._history.records if record.point == point)
                self._tell(candidate, self._losses().get(next(same, -1), _HOPELESS))
        return point

    def _losses(self) -> dict[int, float]:
        """By record. One without a finite loss has the worst."""
        losses = estimated_losses(self._history)[:, 0]
        known = np.isfinite(losses)
        worst = worst_of(losses[known]) if known.any() else _HOPELESS
        return dict(enumerate(np.where(known, losses, worst).tolist()))

    def _tell_news(self) -> None:
        losses = self._losses() if (ended := list(self._newly_ended())) else {}
        for record in ended:
            candidate = self._asked.pop(key_of(record.point), None)
            if candidate is None and record.outcome is not Outcome.UNKNOWN:
                values = zip(self._axes, self._values(self._history.rows[record.index]), strict=True)
                value = tuple(axis.to_real(value) for axis, value in values)
                candidate = self._optimizer.parametrization.spawn_child(new_value=value)
            if candidate is not None:
                self._tell(candidate, losses[record.index])

    def _tell(self, candidate: Any, loss: float) -> None:
        from nevergrad.common.errors import TellNotAskedNotSupportedError

        try:
            self._optimizer.tell(candidate, loss)
        except TellNotAskedNotSupportedError:
            self.context.notify(
                f"Nevergrad's {self.optimizer} cannot learn from trials that it did not suggest, such as "
                "given points and those before a resume. OnePlusOne and TwoPointsDE can."
            )


def _parameter(axis: Axis) -> Any:
    import nevergrad as ng

    return ng.p.Choice(range(axis.count)) if axis.kind == "option" else ng.p.Scalar(lower=0.0, upper=1.0)


def _instance_space(parametrization: Any, names: Any) -> Any:
    if names is None:
        return parametrization
    entries = _tree("space", parametrization)
    if (
        not isinstance(names, list | tuple)
        or not isinstance(entries, list | tuple)
        or len(entries) != len(names)
    ):
        raise ConfigError(
            "Beside an optimizer instance, space must list a name for each entry of its array. "
            "To search another space, give the optimizer's class."
        )
    return dict(zip(names, entries, strict=True))


def _tree(name: str, given: Any) -> Any:
    from nevergrad import p

    if isinstance(given, p.Parameter) and given._constraint_checkers:
        raise ConfigError(
            "NevergradSearch cannot keep to a constraint that is registered on a parametrization. Report the "
            "quantity and give tune.run() constraints=, or return NaN from a trial that breaks it."
        )
    if isinstance(given, p.Instrumentation):
        if len(given[0]) and len(given[1]):
            raise ConfigError("In NevergradSearch's space, give an Instrumentation keywords only.")
        return _tree(name, given[0] if len(given[0]) else given[1])
    if isinstance(given, p.Choice | p.TransitionChoice):
        options = [_tree(name, option) for option in given.choices]
        if given._repetitions is None:
            return constructors.choice(options)
        return tuple(constructors.choice(options) for _ in range(given._repetitions))
    if isinstance(given, p.Tuple):
        return tuple(_tree(name, item) for item in given)
    if isinstance(given, p.Dict | Mapping):
        return {key: _tree(key, item) for key, item in given.items()}
    if isinstance(given, p.Data):
        return _numbers(name, given)
    return given.value if isinstance(given, p.Constant) else given


def _numbers(name: str, data: Any) -> Any:
    """A scalar's domain, or nested lists of them for an array."""
    lower, upper = (
        default if bound is None else bound
        for bound, default in zip(data.bounds, (-math.inf, math.inf), strict=True)
    )
    # Nevergrad has no public way to ask whether a parameter is on a log scale.
    exponent = next((layer._base for layer in data._layers if hasattr(layer, "_base")), None)
    shape = np.shape(data.value)
    columns = np.broadcast_arrays(lower, upper, np.atleast_1d(data.value), data.sigma.value)
    domains = np.empty(columns[0].size, dtype=object)
    domains[:] = [
        _number(name, exponent, data.integer, *entry)
        for entry in zip(*(column.ravel().tolist() for column in columns), strict=True)
    ]
    return domains.reshape(shape).tolist()


def _number(
    name: str, exponent: float | None, integer: bool, lower: float, upper: float, start: float, sigma: float
) -> Any:
    if math.isfinite(lower) and math.isfinite(upper):
        if integer:
            return (constructors.qlograndint if exponent else constructors.qrandint)(
                math.ceil(lower), math.floor(upper)
            )
        return (constructors.loguniform if exponent else constructors.uniform)(lower, upper)

    def value(z: float) -> float:
        bounded = min(max(start * exponent ** (sigma * z) if exponent else start + sigma * z, lower), upper)
        return round(bounded) if integer else float(bounded)

    return mapped(name, constructors.randn(), value)
