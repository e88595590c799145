"""The searching half of BOHB (Falkner et al., 2018, arXiv:1807.01774)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tune.core.errors import ConfigError, UnknownOptionError, did_you_mean
from tune.core.policy import whole_number
from tune.search._built_in import BuiltInSearcher
from tune.search._encoding import Array
from tune.search._evidence import Evidence, evidence_of
from tune.search._history import Outcome
from tune.search._model_based import Configs, Folder, settings_dict
from tune.search._tpe_model import TPEModel
from tune.space.tree import holds_domain

__all__ = ["TuneBOHB"]

_DEFAULTS: dict[str, Any] = {
    "min_points_in_model": None,
    "top_n_percent": 15,
    "num_samples": 64,
    "random_fraction": 1 / 3,
}


class TuneBOHB(BuiltInSearcher):
    """TPE on the results at the largest budget that has enough of them. Pair it with `HyperBandForBOHB`.

    Args:
        space: Ranges to search besides the config's, written with `tune.uniform` and the like.
        bohb_config: Any of `min_points_in_model` (one more than the number of parameters), `top_n_percent`
            (15), `num_samples` (64 candidates a suggestion) and `random_fraction` (a third).
        metric: The result to optimize, if not the run's.
        mode: "min" or "max", if not the run's.
        points_to_evaluate: Configs to try first.
        seed: A seed to use in place of the run's.
        max_concurrent: The most trials to run at once.
        warm_start: The folder of an earlier experiment to learn from.
    """

    _several_objectives = False

    def __init__(
        self,
        space: Mapping[str, Any] | None = None,
        bohb_config: Mapping[str, Any] | None = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: Configs | None = None,
        seed: int | None = None,
        max_concurrent: int | None = None,
        *,
        warm_start: Folder | None = None,
    ) -> None:
        super().__init__(metric, mode, points_to_evaluate, 1, seed, warm_start, max_concurrent)
        if space is not None and not (isinstance(space, Mapping) and holds_domain(dict(space))):
            raise ConfigError(
                "TuneBOHB's space must be a dict of ranges such as tune.uniform(0, 1). "
                "It does not read ConfigSpace's."
            )
        self.space = space
        self.bohb_config = _checked(settings_dict("bohb_config", bohb_config))

    def _own_ranges(self) -> dict[str, Any]:
        return dict(self.space or {})

    def _start(self) -> None:
        settings, encoding = _DEFAULTS | self.bohb_config, self._history.encoding
        self._enough = (settings["min_points_in_model"] or encoding.width + 1) + 2
        self._random_fraction = settings["random_fraction"]
        self._model = TPEModel(encoding, settings["top_n_percent"] / 100, settings["num_samples"])

    def _evidence(self) -> Evidence:
        history = self._history
        finals = np.where((history.outcomes == Outcome.FINAL)[:, None], history.scores, np.nan)
        for scores in [finals, *reversed(history.curves)]:
            if np.isfinite(scores[:, 0]).sum() >= self._enough:
                # Trials that were stopped short of this budget rank last, or their region would look untried.
                stopped = (history.outcomes == Outcome.EARLY) & np.isnan(scores[:, 0])
                last = stopped | (history.outcomes == Outcome.FAILED)
                return evidence_of(history, np.where(last[:, None], np.inf, scores[:, :1]))
        return evidence_of(history, np.full((len(history.records), 1), np.nan))

    def _choose_row(self, evidence: Evidence, generator: np.random.Generator) -> Array | None:
        if generator.random() < self._random_fraction:
            return None
        return self._model.choose(evidence, self._history.taken_rows, generator)


def _checked(settings: dict[str, Any]) -> dict[str, Any]:
    for name, value in settings.items():
        if name not in _DEFAULTS:
            raise UnknownOptionError(f"bohb_config has no {name!r}.{did_you_mean(name, _DEFAULTS)}")
        if name == "random_fraction":
            if not (isinstance(value, int | float) and 0 <= value <= 1):
                raise ConfigError(f"random_fraction must be from 0 to 1, not {value!r}.")
        elif name == "top_n_percent":
            if not (isinstance(value, int | float) and 0 < value < 100):
                raise ConfigError(f"top_n_percent must be above 0 and below 100, not {value!r}.")
        elif value is not None or name == "num_samples":
            whole_number(name, value, 1)
    return settings
