"""Reports LightGBM's rounds to tune."""

from __future__ import annotations

from typing import Any

from tune.core.errors import needing
from tune.integration._boosting import BoostingCallback, WithoutCheckpoints
from tune.worker.session import StopTrial, current_session

with needing(__name__, "LightGBM", "lightgbm"):
    import lightgbm

__all__ = ["TuneReportCallback", "TuneReportCheckpointCallback"]


class TuneReportCheckpointCallback(BoostingCallback):
    """Reports each round's scores, named as `valid_0-l2`, and saves the booster.

    In cross-validation, names end in `-mean` and `-stdv`.
    After LightGBM's own early stopping, it saves the booster that `train` returned: that of the best round.
    """

    order = 25
    """LightGBM calls it before early stopping, which ends training by raising."""

    _booster_type = lightgbm.Booster
    _default_filename = "model.txt"
    _rounds_of = staticmethod(lightgbm.Booster.current_iteration)

    _booster: Any = None
    """The latest one that it has reported on."""

    def __call__(self, env: Any) -> None:
        """Reports the round."""
        scores: dict[str, float] = {}
        for data, metric, value, _, *spread in (tuple(entry) for entry in env.evaluation_result_list or ()):
            if spread and spread[0] is not None:
                scores |= {f"{data}-{metric}-mean": value, f"{data}-{metric}-stdv": spread[0]}
            else:
                scores[f"{data}-{metric}"] = value
        if self._booster is None and (session := current_session()) is not None:
            session.endings.push(self._finish_after_early_stopping)
        self._booster = env.model
        self._report(scores, env.iteration + 1, env.model)
        if env.iteration + 1 == env.end_iteration:
            self._finish(env.model)

    def _finish_after_early_stopping(self, failure: type[BaseException] | None, *_: object) -> None:
        """LightGBM tells no callback of that, so the booster is saved when the trial's function is over."""
        booster = self._booster
        self._booster = None
        if failure in (None, StopTrial) and booster.best_iteration > 0:
            self._finish(booster)


class TuneReportCallback(WithoutCheckpoints, TuneReportCheckpointCallback):
    """Reports, and saves nothing."""
