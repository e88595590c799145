"""Bayesian optimization by the bayesian-optimization package, 1.4 or 3."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from tune.core.checks import NonNegative, Whole, checks_arguments
from tune.core.errors import ConfigError
from tune.core.policy import takes_older_keywords
from tune.core.searcher import Folders
from tune.models.arrays import Array
from tune.search._adapter import Adapter, require
from tune.search._model_based import Configs, checked_entries
from tune.space import constructors
from tune.space.space import Point
from tune.space.values import native

_UTILITY: dict[str, Any] = {"kind": "ucb", "kappa": 2.576, "xi": 0.0}
_KINDS = {"kind": Literal["ucb", "ei", "poi"], "kappa": NonNegative, "xi": NonNegative}
_ACQUISITIONS = {
    "ucb": ("UpperConfidenceBound", "kappa"),
    "ei": ("ExpectedImprovement", "xi"),
    "poi": ("ProbabilityOfImprovement", "xi"),
}
"""For version 3 of the library: each kind's class, and the setting that it takes."""


class BayesOptSearch(Adapter):
    """The Gaussian process of the bayesian-optimization package.

    Args:
        space: A dict of `(lower, upper)` bounds.
        metric: The result to optimize, if not the run's.
        mode: "min" or "max", if not the run's.
        points_to_evaluate: Configs to try first.
        utility_kwargs: The acquisition: `kind` ("ucb", "ei" or "poi"), `kappa` and `xi`.
        random_state: A seed to use in place of the run's.
        random_search_steps: How many random trials come first.
        verbose, patience, skip_duplicate, repeat_float_precision: For scripts written for Ray Tune. No
            config is ever repeated here, so they have no effect, and the run says so.
        analysis: An earlier run's analysis, in place of `warm_start`.
        warm_start: Earlier experiments to learn from: a folder, an analysis, or a list of them.
        max_concurrent: The most trials to run at once.

    Example:
        search = BayesOptSearch({"momentum": (0.5, 0.99)}, utility_kwargs={"kind": "ei"})
        tune.run(train, search_alg=search, num_samples=40, metric="loss", mode="min")
    """

    @takes_older_keywords
    @checks_arguments
    def __init__(
        self,
        space: Mapping[str, Any] | None = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: Configs | None = None,
        utility_kwargs: Mapping[str, Any] | None = None,
        random_state: Whole | None = None,
        random_search_steps: Whole = 10,
        verbose: int = 0,
        patience: int | None = None,
        skip_duplicate: bool = True,
        analysis: Any = None,
        repeat_float_precision: int | None = None,
        *,
        warm_start: Folders | None = None,
        max_concurrent: int | None = None,
    ) -> None:
        require("bayes_opt", "bayesian-optimization", type(self).__name__)
        if analysis is not None:
            if warm_start is not None or not hasattr(analysis, "experiment_path"):
                raise ConfigError(
                    "Give either analysis=, as tune.run() returned it, or warm_start=, its folder."
                )
            warm_start = analysis.experiment_path
        super().__init__(space, metric, mode, points_to_evaluate, random_state, warm_start, max_concurrent)
        self.utility_kwargs = checked_entries("utility_kwargs", utility_kwargs, _KINDS)
        self.random_state = self.seed
        self.random_search_steps = random_search_steps
        unused = {
            "verbose": verbose,
            "patience": patience is not None,
            "skip_duplicate": not skip_duplicate,
            "repeat_float_precision": repeat_float_precision is not None,
        }
        self._unused = [name for name, is_given in unused.items() if is_given]

    def _start(self) -> None:
        if self._unused:
            self.context.notify(
                f"BayesOptSearch does not use {', '.join(self._unused)}: it prints nothing, and replaces a "
                "repeated config by a new one near it."
            )

    def _translate(self, space: Any) -> dict[str, Any]:
        if not isinstance(space, Mapping):
            raise ConfigError(
                f"BayesOptSearch's space must be a dict such as {{'x': (0, 1)}}, not {space!r}."
            )
        return {
            name: self._translate(bounds) if isinstance(bounds, Mapping) else _domain(name, bounds)
            for name, bounds in space.items()
        }

    def _ask(self, seed: int) -> Point | None:
        rows, losses = self._table()
        if not len(rows) or not self._has_ended_configs(self.random_search_steps):
            return None
        inputs = {tuple(self._inputs(row)): loss for row, loss in zip(rows, losses.tolist(), strict=True)}
        names = [f"x{index:05d}" for index in range(len(next(iter(inputs))))]  # It sorts its keys.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="sklearn")  # About the bounds of the library's kernel.
            optimizer, arguments = self._optimizer(names, seed)
            for values, loss in inputs.items():
                optimizer.space.register(np.array(values), -loss)
            suggested = optimizer.suggest(*arguments)
        ends = np.cumsum([axis.count if axis.kind == "option" else 1 for axis in self._axes])
        parts = np.split(np.array([suggested[name] for name in names]), ends[:-1])
        return self._point(
            [
                int(np.argmax(part)) if axis.kind == "option" else axis.from_real(float(part[0]))
                for axis, part in zip(self._axes, parts, strict=True)
            ]
        )

    def _inputs(self, row: Array) -> list[float]:
        """The library knows floats only, so an option is one input of several."""
        inputs: list[float] = []
        for axis, value in zip(self._axes, self._values(row), strict=True):
            is_option = axis.kind == "option"
            inputs += (
                [float(value == index) for index in range(axis.count)] if is_option else [axis.to_unit(value)]
            )
        return inputs

    def _optimizer(self, names: list[str], seed: int) -> tuple[Any, list[Any]]:
        """A new optimizer, and the arguments of its `suggest`."""
        import bayes_opt

        settings = {
            "f": None,
            "pbounds": dict.fromkeys(names, (0.0, 1.0)),
            "random_state": seed,
            "verbose": 0,
        }
        utility = _UTILITY | self.utility_kwargs
        if hasattr(bayes_opt, "UtilityFunction"):
            return bayes_opt.BayesianOptimization(**settings), [bayes_opt.UtilityFunction(**utility)]
        kind, setting = _ACQUISITIONS[utility["kind"]]
        function = getattr(bayes_opt.acquisition, kind)(**{setting: utility[setting]})
        return bayes_opt.BayesianOptimization(**settings, acquisition_function=function), []


def _domain(name: str, bounds: Any) -> Any:
    if not isinstance(bounds, list | tuple | np.ndarray):
        return bounds
    if len(bounds) == 2 and bounds[0] == bounds[1]:
        return native(bounds[0])
    if all(isinstance(bound, str) for bound in bounds):
        return constructors.choice(bounds)
    if len(bounds) == 3 and bounds[2] is int:
        return constructors.qrandint(*bounds[:2])
    if len(bounds) == 2 or (len(bounds) == 3 and bounds[2] is float):
        return constructors.uniform(*bounds[:2])
    raise ConfigError(f"{name!r} in BayesOptSearch's space must be (lower, upper), not {bounds!r}.")
