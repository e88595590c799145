"""Reports Keras's logs to tune."""

from __future__ import annotations

import functools
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from tune.core.checkpoint import Checkpoint
from tune.integration._reporting import (
    Metrics,
    checked_frequency,
    checked_hooks,
    metric_names,
    needing,
    report_with_files,
    selected,
)

with needing("Keras 3 and the back end that KERAS_BACKEND names", "keras torch"):
    import keras

__all__ = ["ReportCheckpointCallback", "TuneReportCallback", "TuneReportCheckpointCallback"]

_FILENAME = "model.keras"
_HOOKS = ("epoch_end", "test_batch_end", "test_end", "train_batch_end", "train_end")
Hooks = str | Sequence[str]


class TuneReportCheckpointCallback(keras.callbacks.Callback):  # type: ignore[misc]
    """Reports Keras's logs, and saves the model with its optimizer.

    Args:
        metrics: The logs to report, or a dict from new names to them. By default, all.
        filename: The model's file in a checkpoint.
        frequency: Saves with every so many reports; 0 is never.
        on: The hook, or hooks, to report and save in.
        report_metrics_on: Replaces `on` for reporting.
        checkpoint_on: Replaces `on` for saving. A checkpoint always comes with a report.
    """

    def __init__(
        self,
        metrics: Metrics = None,
        filename: str = _FILENAME,
        frequency: int = 1,
        on: Hooks = "epoch_end",
        *,
        report_metrics_on: Hooks | None = None,
        checkpoint_on: Hooks | None = None,
    ) -> None:
        super().__init__()
        self._names, self._frequency = metric_names(metrics), checked_frequency(frequency)
        self._filename = _with_suffix(filename)
        reporting = checked_hooks("on", on if report_metrics_on is None else report_metrics_on, _HOOKS)
        self._saving = checked_hooks("checkpoint_on", on if checkpoint_on is None else checkpoint_on, _HOOKS)
        self._hooks = {*reporting, *(self._saving if frequency else ())}
        self._calls: Counter[str] = Counter()
        # Keras calls batch hooks from another thread unless a callback has its own.
        for hook in self._hooks:
            setattr(self, f"on_{hook}", functools.partial(self._report, hook))

    @staticmethod
    def get_model(checkpoint: Checkpoint, filename: str = _FILENAME) -> Any:
        """The compiled model in a checkpoint."""
        with checkpoint.as_directory() as folder:
            return keras.saving.load_model(os.path.join(folder, _with_suffix(filename)))

    def _report(self, hook: str, *arguments: Any, logs: Mapping[str, Any] | None = None) -> None:
        self._calls[hook] += 1
        is_due = hook in self._saving and self._frequency and self._calls[hook] % self._frequency == 0
        metrics = selected((arguments[-1] if logs is None else logs) or {}, self._names)
        report_with_files(metrics, self._save if is_due else None)

    def _save(self, folder: str) -> None:
        self.model.save(os.path.join(folder, self._filename))


class TuneReportCallback(TuneReportCheckpointCallback):
    """Reports, and saves nothing."""

    def __init__(self, metrics: Metrics = None, on: Hooks = "epoch_end") -> None:
        super().__init__(metrics, frequency=0, on=on)


class ReportCheckpointCallback(TuneReportCheckpointCallback):
    """The same as `TuneReportCheckpointCallback`, with the arguments in the order of Ray AIR's."""

    def __init__(
        self,
        checkpoint_on: Hooks = "epoch_end",
        report_metrics_on: Hooks = "epoch_end",
        metrics: Metrics = None,
    ) -> None:
        super().__init__(metrics, report_metrics_on=report_metrics_on, checkpoint_on=checkpoint_on)


def _with_suffix(filename: str) -> str:
    """Keras 3 saves under no other."""
    return filename if filename.endswith((".keras", ".h5")) else f"{filename}.keras"
