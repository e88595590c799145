"""Reports XGBoost's rounds to tune."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tune.core.errors import needing
from tune.integration._boosting import BoostingCallback, WithoutCheckpoints

with needing(__name__, "XGBoost", "xgboost"):
    import xgboost

__all__ = ["TuneReportCallback", "TuneReportCheckpointCallback"]


class TuneReportCheckpointCallback(BoostingCallback, xgboost.callback.TrainingCallback):  # type: ignore[misc]
    """Reports each round's scores, named as `test-logloss`, and saves the booster."""

    _booster_type = xgboost.Booster
    _default_filename = "model.ubj"
    _rounds_of = staticmethod(xgboost.Booster.num_boosted_rounds)

    def after_iteration(self, model: Any, epoch: int, evals_log: Mapping[str, Mapping[str, Any]]) -> bool:
        """Reports the round."""
        scores = {}
        for data, histories in evals_log.items():
            for metric, history in histories.items():
                if isinstance(latest := history[-1], tuple):  # Cross-validation gives a mean and a spread.
                    latest, scores[f"{data}-{metric}-std"] = latest
                scores[f"{data}-{metric}"] = latest
        # `epoch` starts again when training continues from a booster.
        rounds = self._rounds_of(model) if isinstance(model, xgboost.Booster) else epoch + 1
        self._report(scores, rounds, model)
        return False

    def after_training(self, model: Any) -> Any:
        """Saves the last round."""
        self._finish(model)
        return model


class TuneReportCallback(WithoutCheckpoints, TuneReportCheckpointCallback):
    """Reports, and saves nothing."""
