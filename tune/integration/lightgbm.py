"""Reports LightGBM's rounds to tune."""

from __future__ import annotations

from typing import Any

from tune.integration._boosting import BoostingCallback, WithoutCheckpoints
from tune.integration._reporting import needing

with needing("LightGBM", "lightgbm"):
    import lightgbm

__all__ = ["TuneReportCallback", "TuneReportCheckpointCallback"]


class TuneReportCheckpointCallback(BoostingCallback):
    """Reports each round's scores, named as `valid_0-l2`, and saves the booster.

    In cross-validation, names end in `-mean` and `-stdv`.
    LightGBM tells no callback that its own early stopping has ended training, so save by `frequency` then.
    """

    order = 25
    """LightGBM calls it before early stopping, which ends training by raising."""

    _booster_type = lightgbm.Booster
    _default_filename = "model.txt"

    def __call__(self, env: Any) -> None:
        scores: dict[str, float] = {}
        for data, metric, value, _, *spread in (tuple(entry) for entry in env.evaluation_result_list or ()):
            if spread and spread[0] is not None:
                scores |= {f"{data}-{metric}-mean": value, f"{data}-{metric}-stdv": spread[0]}
            else:
                scores[f"{data}-{metric}"] = value
        self._report(scores, env.iteration + 1, env.model)
        if env.iteration + 1 == env.end_iteration:
            self._finish(env.model)


class TuneReportCallback(WithoutCheckpoints, TuneReportCheckpointCallback):
    """Reports, and saves nothing."""
