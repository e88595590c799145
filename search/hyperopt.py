"""The tree-structured Parzen estimator of hyperopt."""

from __future__ import annotations

import math
from typing import Any

from tune.core.errors import ConfigError
from tune.core.policy import whole_number
from tune.search._adapter import Adapter, require
from tune.search._evidence import estimated_losses
from tune.search._foreign_domains import WeightedChoice
from tune.search._history import Outcome
from tune.search._hyperopt_space import translate
from tune.search._model_based import Configs, Folder, share
from tune.space.space import Point
from tune.space.tree import holds_domain

__all__ = ["HyperOptSearch"]


class HyperOptSearch(Adapter):
    """hyperopt's TPE.

    Args:
        space: A dict of `hp` expressions.
        metric: The result to optimize, if not the run's.
        mode: "min" or "max", if not the run's.
        points_to_evaluate: Configs to try first. A choice is given by its value, not its index.
        n_initial_points: How many random trials come first.
        random_state_seed: A seed to use in place of the run's.
        gamma: Sets how many of the trials count as good.
        warm_start: The folder of an earlier experiment to learn from.
        max_concurrent: The most trials to run at once.
    """

    def __init__(
        self,
        space: Any = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: Configs | None = None,
        n_initial_points: int = 20,
        random_state_seed: int | None = None,
        gamma: float = 0.25,
        *,
        warm_start: Folder | None = None,
        max_concurrent: int | None = None,
    ) -> None:
        require("hyperopt", "hyperopt", type(self).__name__)
        super().__init__(
            space, metric, mode, points_to_evaluate, random_state_seed, warm_start, max_concurrent
        )
        self.n_initial_points = whole_number("n_initial_points", n_initial_points, 0)
        self.random_state_seed, self.gamma = self.seed, share("gamma", gamma)

    def _translate(self, space: Any) -> dict[str, Any]:
        tree = translate(space)
        if not isinstance(tree, dict) or not holds_domain(tree):
            raise ConfigError("HyperOptSearch's space must be a dict such as {'x': hp.uniform('x', 0, 1)}.")
        return tree

    def _start(self) -> None:
        self._domain: Any = None

    def _ask(self, seed: int) -> Point | None:
        import hyperopt

        if not self._has_outcomes(max(self.n_initial_points, 1)):
            return None
        if self._domain is None:
            self._domain = hyperopt.Domain(lambda _: 0.0, self._expressions(None, None))
        new_id = len(self._history.records)
        (trial,) = hyperopt.tpe.suggest(
            [new_id], self._domain, self._trials(), seed, n_startup_jobs=0, gamma=self.gamma, verbose=False
        )
        drawn = trial["misc"]["vals"]
        # Nothing is drawn for an inactive parameter.
        return self._point([axis.from_real((drawn[axis.name] or [0])[0]) for axis in self._axes])

    def _expressions(self, parent: str | None, option: int | None) -> list[Any]:
        """What hyperopt draws under one option, so that it knows the conditions."""
        from hyperopt import hp

        axes, found = {axis.place: axis for axis in self._axes}, []
        for place, parameter in enumerate(self._space.parameters):
            if (parameter.parent, parameter.option) != (parent, option):
                continue
            if (axis := axes.get(place)) is None:
                found += self._expressions(parameter.name, 0)
            elif axis.kind != "option":
                found.append(hp.uniform(axis.name, 0, 1))
            else:
                options = [self._expressions(parameter.name, index) for index in range(axis.count)]
                if isinstance(domain := parameter.domain, WeightedChoice):
                    found.append(hp.pchoice(axis.name, list(zip(domain.weights, options, strict=True))))
                else:
                    found.append(hp.choice(axis.name, options))
        return found

    def _trials(self) -> Any:
        """The history, afresh, since estimates for stopped trials move. One without a loss ranks last."""
        import hyperopt

        trials, history = hyperopt.Trials(), self._history
        losses = estimated_losses(history)[:, 0].tolist()
        ids = [record.index for record in history.records if record.outcome is not Outcome.UNKNOWN]
        results = [
            {"status": "ok", "loss": losses[tid] if math.isfinite(losses[tid]) else None} for tid in ids
        ]
        miscs = []
        for tid in ids:
            row = history.rows[tid]
            values = {
                axis.name: [] if math.isnan(row[axis.place]) else [axis.to_real(axis.to_library(row))]
                for axis in self._axes
            }
            owners = {name: [tid] * len(value) for name, value in values.items()}
            miscs.append({"tid": tid, "cmd": self._domain.cmd, "idxs": owners, "vals": values})
        trials.insert_trial_docs(trials.new_trial_docs(ids, [None] * len(ids), results, miscs))
        trials.refresh()
        return trials
