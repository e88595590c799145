"""Reports the rounds of a boosting library."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tune.core.errors import ConfigError
from tune.integration._reporting import (
    Metrics,
    Writer,
    checked_frequency,
    metric_names,
    report_with_files,
    save_with_latest_result,
    selected,
)
from tune.worker.session import current_session

Postprocessing = Callable[[dict[str, Any]], dict[str, Any]]


class RoundReporter:
    def __init__(
        self, metrics: Metrics, frequency: int, checkpoint_at_end: bool, postprocess: Postprocessing | None
    ) -> None:
        self._names, self._frequency = metric_names(metrics), checked_frequency(frequency)
        self._at_end, self._postprocess = checkpoint_at_end, postprocess
        self._is_saved = True

    def report(self, scores: dict[str, Any], rounds: int, write: Writer | None) -> None:
        """`write` is None in cross-validation, which has no single model."""
        if not scores:
            raise ConfigError(
                "There is nothing to report. Train with a validation set: evals= or valid_sets=."
            )
        if self._frequency and write is None:
            raise ConfigError(
                "Cross-validation has no single model to save. Pass frequency=0 to the callback."
            )
        metrics = selected(scores, self._names)
        if self._postprocess is not None:
            metrics = self._postprocess(metrics)
        self._is_saved = bool(self._frequency) and rounds % self._frequency == 0
        session = current_session()
        if session is not None and self._at_end and not self._is_saved:
            # `max_t`, `stop` or a pause may end training with this result, and the runner then asks for it.
            session.report(metrics, save=write)  # type: ignore[arg-type]
        else:
            report_with_files(metrics, write if self._is_saved else None)

    def finish(self, write: Writer | None) -> None:
        if self._at_end and not self._is_saved and write is not None:
            self._is_saved = True
            save_with_latest_result(write)
