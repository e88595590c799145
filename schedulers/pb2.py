"""Population based bandits (Parker-Holder et al., 2020, arXiv:2002.02518)."""

from __future__ import annotations

import heapq
import itertools
import math
import random
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from scipy.special import ndtri

from tune.core.checks import Number, checked
from tune.core.errors import ConfigError
from tune.core.policy import takes_older_keywords
from tune.models.arrays import Array, unit_ranks
from tune.models.gaussian_process import GaussianProcess, Kind
from tune.models.threads import one_blas_thread
from tune.schedulers._mutations import domains_by_path, put
from tune.schedulers._population import Boundary, Member, PopulationScheduler
from tune.space.constructors import choice, qrandint, uniform
from tune.space.domains import Choice, Domain, Numeric
from tune.space.paths import Path, path_name, value_at
from tune.space.values import native

_REMEMBERED_INTERVALS = 128
_CANDIDATES = 512


class PB2(PopulationScheduler):
    """Population based training that picks a clone's parameters with a model of what has paid off lately.

    The model is a Gaussian process of the change in the metric per unit of time, given the parameters, the
    score at the interval's start, and the time. It suits populations as small as four.

    Args:
        hyperparam_bounds: For each parameter that may change, nested like the config: `[low, high]`, or a
            numeric domain such as `tune.loguniform(1e-4, 1e-1)` or `tune.randint(1, 9)`. Equal bounds pin
            the value.

    The other arguments are those of `PopulationBasedTraining`.

    Example:
        bounds = {"lr": tune.loguniform(1e-4, 1e-1), "momentum": [0.5, 0.99]}
        scheduler = PB2("training_iteration", perturbation_interval=5, hyperparam_bounds=bounds)
        tune.run(train, scheduler=scheduler, num_samples=4, metric="loss", mode="min")
    """

    @takes_older_keywords
    def __init__(
        self,
        time_attr: str = "time_total_s",
        metric: str | None = None,
        mode: str | None = None,
        perturbation_interval: float = 60.0,
        hyperparam_bounds: Mapping[str, Any] | None = None,
        quantile_fraction: float = 0.25,
        log_config: bool = True,
        require_attrs: bool = True,
        synch: bool = False,
        custom_explore_fn: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
        *,
        burn_in_period: float = 0.0,
    ) -> None:
        super().__init__(
            time_attr=time_attr,
            metric=metric,
            mode=mode,
            perturbation_interval=perturbation_interval,
            burn_in_period=burn_in_period,
            quantile_fraction=quantile_fraction,
            custom_explore_fn=custom_explore_fn,
            log_config=log_config,
            require_attrs=require_attrs,
            synch=synch,
        )
        if not hyperparam_bounds:
            raise ConfigError(
                "PB2 has nothing to change. Pass hyperparam_bounds, such as {'lr': [0.001, 0.1]}."
            )
        self.hyperparam_bounds = hyperparam_bounds
        self._domains = domains_by_path("hyperparam_bounds", hyperparam_bounds, _as_range)
        self._ranges = {path: it for path, it in self._domains.items() if isinstance(it, Numeric)}

    def _explore(self, config: dict[str, Any], member: Member, donor: Member, rng: random.Random) -> None:
        for path, domain in self._domains.items():
            if isinstance(domain, Choice):
                put(config, path, domain.categories[0])
        if not self._ranges:
            return
        generator = np.random.default_rng(rng.getrandbits(63))
        candidates = generator.random((_CANDIDATES, len(self._ranges)))
        intervals = self._recent_intervals()
        chosen = candidates[0]
        if len(intervals) >= 2:
            with one_blas_thread():
                bound = self._upper_bound(intervals, member, donor.boundaries[-1])
                chosen = _maximise(bound, candidates, generator)
        for path, unit in zip(self._ranges, chosen, strict=True):
            put(config, path, self._range_for(path, value_at(config, path)).from_unit(float(unit)))

    def _range_for(self, path: Path, value: Any) -> Numeric:
        """`[low, high]` does not say whether it holds integers, so the config's value does."""
        domain = self._ranges[path]
        is_whole = domain.lower % 1 == domain.upper % 1 == 0 and domain.upper - domain.lower > 1
        if (
            type(native(value)) is int
            and is_whole
            and isinstance(value_at(self.hyperparam_bounds, path), list | tuple)
        ):
            return qrandint(int(domain.lower), int(domain.upper))
        return domain

    def _recent_intervals(self) -> list[tuple[Boundary, Boundary]]:
        intervals = (
            (start, end)
            for member in self._members.values()
            for start, end in itertools.pairwise(member.boundaries[-_REMEMBERED_INTERVALS:])
            if not end.is_clone and start.weights_loss < math.inf
        )
        return heapq.nlargest(_REMEMBERED_INTERVALS, intervals, key=lambda interval: interval[0].time)

    def _upper_bound(
        self, intervals: list[tuple[Boundary, Boundary]], member: Member, origin: Boundary
    ) -> Callable[[Array], Array]:
        """The acquisition function, over parameters in [0, 1], for training on from `origin`."""
        starts = [start for start, _ in intervals] + [origin]
        times = np.array([start.time for start in starts], dtype=float)
        states = np.column_stack(
            [
                unit_ranks(np.array([start.weights_loss for start in starts])),
                (times - times.min()) / (np.ptp(times) or 1),
            ]
        )
        x = np.column_stack([[self._units(end.config) for _, end in intervals], states[:-1]])
        gains = [(start.weights_loss - end.loss) / (end.time - start.time) for start, end in intervals]
        # Normal scores, or one diverged trial and the first steep intervals would be all that it sees.
        y = ndtri(unit_ranks(np.array(gains)))

        def at_origin(units: Array) -> Array:
            return np.column_stack([units, np.tile(states[-1], (len(units), 1))])

        kinds: list[Kind] = ["number"] * (len(self._ranges) + 1)
        model = GaussianProcess([*kinds, "time"])
        model.fit(x, y)
        # The paper's batch rule: parameters that other clones are trying lower the variance, not the mean.
        others = [
            it
            for it in self._live.values()
            if it is not member and it.boundaries and it.boundaries[-1].is_clone
        ]
        if others:
            model.assume(at_origin(np.array([self._units(other.trial.config) for other in others])))
        beta = 0.2 + max(0.0, math.log(0.4 * len(intervals)))

        def bound(units: Array) -> Array:
            mean, sd = model.predict(at_origin(units))
            return mean + math.sqrt(beta) * sd

        return bound

    def _units(self, config: dict[str, Any]) -> list[float]:
        """A first value may lie outside the bounds. It counts as the nearest inside."""
        return [
            domain.to_unit(domain.nearest(value_at(config, path))) for path, domain in self._ranges.items()
        ]

    def _completed(self, config: dict[str, Any], rng: random.Random) -> dict[str, Any]:
        completed = super()._completed(config, rng)
        for path in self._ranges:
            checked(
                f"The config's {path_name(path)!r}, which PB2 changes,", value_at(completed, path), Number
            )
        return completed


def _as_range(name: str, value: Any) -> Domain:
    if isinstance(value, Numeric):
        return value
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ConfigError(
            f"{name} must be [low, high] or a numeric domain such as tune.loguniform(1e-4, 0.1), not "
            f"{value!r}. For a list of options, use PopulationBasedTraining."
        )
    low = checked(f"The lower bound of {name}", value[0], Number)
    high = checked(f"The upper bound of {name}", value[1], Annotated[float, Meta(ge=low)])
    return uniform(low, high) if low < high else choice([low])


def _maximise(function: Callable[[Array], Array], candidates: Array, generator: np.random.Generator) -> Array:
    """The best of the candidates, then of ever closer points around it."""
    best: Array = candidates[np.argmax(function(candidates))]
    for radius in (0.1, 0.02):
        nearby = np.vstack([best, np.clip(generator.normal(best, radius, (64, len(best))), 0, 1)])
        best = nearby[np.argmax(function(nearby))]
    return best
