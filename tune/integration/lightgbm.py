"""Reports LightGBM's rounds to tune."""

from __future__ import annotations

import os
from typing import Any

from tune.core.checkpoint import Checkpoint
from tune.integration._boosting import Postprocessing, RoundReporter
from tune.integration._reporting import Metrics, Writer, needing

with needing("LightGBM", "lightgbm"):
    import lightgbm

__all__ = ["TuneReportCallback", "TuneReportCheckpointCallback"]

_FILENAME = "model.txt"


class TuneReportCheckpointCallback:
    """Reports each round's scores, named as `valid_0-l2`, and saves the booster.

    Its arguments are those of XGBoost's callback. In cross-validation, names end in `-mean` and `-stdv`.
    LightGBM tells no callback that its own early stopping has ended training, so save by `frequency` then.
    """

    order = 25
    """LightGBM calls it before early stopping, which ends training by raising."""

    def __init__(
        self,
        metrics: Metrics = None,
        filename: str = _FILENAME,
        frequency: int = 0,
        checkpoint_at_end: bool = True,
        results_postprocessing_fn: Postprocessing | None = None,
    ) -> None:
        self._filename = filename
        self._reporter = RoundReporter(metrics, frequency, checkpoint_at_end, results_postprocessing_fn)

    @staticmethod
    def get_model(checkpoint: Checkpoint, filename: str = _FILENAME) -> Any:
        """The `lightgbm.Booster` in a checkpoint."""
        with checkpoint.as_directory() as folder:
            return lightgbm.Booster(model_file=os.path.join(folder, filename))

    def __call__(self, env: Any) -> None:
        scores: dict[str, float] = {}
        for data, metric, value, _, *spread in (tuple(entry) for entry in env.evaluation_result_list or ()):
            if spread and spread[0] is not None:
                scores |= {f"{data}-{metric}-mean": value, f"{data}-{metric}-stdv": spread[0]}
            else:
                scores[f"{data}-{metric}"] = value
        write = self._writer(env.model)
        self._reporter.report(scores, env.iteration + 1, write)
        if env.iteration + 1 == env.end_iteration:
            self._reporter.finish(write)

    def _writer(self, model: Any) -> Writer | None:
        if not isinstance(model, lightgbm.Booster):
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
