"""Reports XGBoost's rounds to tune."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tune.core.checkpoint import Checkpoint
from tune.integration._boosting import Postprocessing, RoundReporter
from tune.integration._reporting import Metrics, Writer, needing

with needing("XGBoost", "xgboost"):
    import xgboost

__all__ = ["TuneReportCallback", "TuneReportCheckpointCallback"]

_FILENAME = "model.ubj"


class TuneReportCheckpointCallback(xgboost.callback.TrainingCallback):  # type: ignore[misc]
    """Reports each round's scores, named as `test-logloss`, and saves the booster.

    Args:
        metrics: The scores to report, or a dict from new names to them. By default, all.
        filename: The booster's file in a checkpoint.
        frequency: Saves every so many rounds; 0 is never.
        checkpoint_at_end: Also saves when training is complete or paused.
        results_postprocessing_fn: Changes the dict of scores before it is reported.
    """

    def __init__(
        self,
        metrics: Metrics = None,
        filename: str = _FILENAME,
        frequency: int = 0,
        checkpoint_at_end: bool = True,
        results_postprocessing_fn: Postprocessing | None = None,
    ) -> None:
        super().__init__()
        self._filename = filename
        self._reporter = RoundReporter(metrics, frequency, checkpoint_at_end, results_postprocessing_fn)

    @staticmethod
    def get_model(checkpoint: Checkpoint, filename: str = _FILENAME) -> Any:
        """The `xgboost.Booster` in a checkpoint."""
        with checkpoint.as_directory() as folder:
            return xgboost.Booster(model_file=os.path.join(folder, filename))

    def after_iteration(self, model: Any, epoch: int, evals_log: Mapping[str, Mapping[str, Any]]) -> bool:
        scores = {}
        for data, histories in evals_log.items():
            for metric, history in histories.items():
                if isinstance(latest := history[-1], tuple):  # Cross-validation gives a mean and a spread.
                    latest, scores[f"{data}-{metric}-std"] = latest
                scores[f"{data}-{metric}"] = latest
        write = self._writer(model)
        self._reporter.report(scores, model.num_boosted_rounds() if write else epoch + 1, write)
        return False

    def after_training(self, model: Any) -> Any:
        self._reporter.finish(self._writer(model))
        return model

    def _writer(self, model: Any) -> Writer | None:
        if not isinstance(model, xgboost.Booster):
            return None
        return lambda folder: model.save_model(os.path.join(folder, self._filename))


class TuneReportCallback(TuneReportCheckpointCallback):
    """Reports, and saves nothing."""

    def __init__(
        self, metrics: Metrics = None, results_postprocessing_fn: Postprocessing | None = None
    ) -> None:
        super().__init__(
            metrics, checkpoint_at_end=False, results_postprocessing_fn=results_postprocessing_fn
        )
