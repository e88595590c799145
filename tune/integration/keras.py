"""Reports Keras's logs to tune."""

from __future__ import annotations

import functools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tune.core.checkpoint import Checkpoint
from tune.core.checks import checks_arguments
from tune.core.errors import ConfigError, needing
from tune.core.result import ITERATION
from tune.integration._optimizers import carried_rate
from tune.integration._reporting import (
    Frequency,
    Metrics,
    checked_hooks,
    metric_names,
    report_with_files,
    selected,
)
from tune.worker.session import get_checkpoint

with needing(__name__, "Keras 3 and the back end that KERAS_BACKEND names", "keras torch"):
    import keras

__all__ = ["ReportCheckpointCallback", "TuneReportCallback", "TuneReportCheckpointCallback"]

_FILENAME = "model.keras"
_PROGRESS_FILE = "keras_progress.json"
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

    @checks_arguments
    def __init__(
        self,
        metrics: Metrics = None,
        filename: str = _FILENAME,
        frequency: Frequency = 1,
        on: Hooks = "epoch_end",
        *,
        report_metrics_on: Hooks | None = None,
        checkpoint_on: Hooks | None = None,
    ) -> None:
        super().__init__()
        self._names = metric_names(metrics)
        self._frequency = frequency
        self._filename = _with_suffix(filename)
        reporting = checked_hooks("on", on if report_metrics_on is None else report_metrics_on, _HOOKS)
        self._saving = checked_hooks("checkpoint_on", on if checkpoint_on is None else checkpoint_on, _HOOKS)
        self._hooks = {*reporting, *(self._saving if frequency else ())}
        self._calls: Counter[str] = Counter()
        self._epochs = 0
        """Finished so far."""
        self._configured_rate: float | None = None
        """The learning rate that the model was compiled with."""
        # Keras calls batch hooks from another thread unless a callback has its own.
        for hook in self._hooks - {"epoch_end"}:
            setattr(self, f"on_{hook}", functools.partial(self._report, hook))

    @staticmethod
    def get_model(checkpoint: Checkpoint, filename: str = _FILENAME) -> Any:
        """The compiled model in a checkpoint, with the settings that it was saved with."""
        with checkpoint.as_directory() as folder:
            return keras.saving.load_model(Path(folder, _with_suffix(filename)))

    def restore(self, model: Any) -> int:
        """Loads the trial's checkpoint, if it has one, into a model just built and compiled from the config.

        The model gets the weights and the optimizer's state, and keeps the config's settings.
        Returns the epochs finished, which is `fit`'s `initial_epoch`.
        """
        if not model.built or getattr(model, "optimizer", None) is None:
            raise ConfigError(
                "restore needs a model that is built and compiled. "
                "Begin it with keras.Input(shape), or call model.build(shape); then call model.compile."
            )
        now = self._configured_rate = _rate_of(model)
        if (checkpoint := get_checkpoint()) is None:
            return 0
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        progress: dict[str, Any] = {"epochs": checkpoint.metrics.get(ITERATION, 0), "rate": None}
        with checkpoint.as_directory() as folder:
            model.load_weights(Path(folder, self._filename))
            if (file := Path(folder, _PROGRESS_FILE)).exists():  # Not in one of the user's own.
                progress = json.loads(file.read_text())
        if now is not None and (restored := _rate_of(model)) is not None:
            model.optimizer.learning_rate = carried_rate(restored, progress["rate"] or restored, now)
        self._epochs = int(progress["epochs"])
        return self._epochs

    def on_train_begin(self, logs: Mapping[str, Any] | None = None) -> None:
        """Notes the learning rate, before other callbacks lower it."""
        if self._configured_rate is None:
            self._configured_rate = _rate_of(self.model)

    def on_epoch_end(self, epoch: int, logs: Mapping[str, Any] | None = None) -> None:
        """Counts the epoch, and reports if this is one of the hooks."""
        self._epochs = epoch + 1
        if "epoch_end" in self._hooks:
            self._report("epoch_end", logs)

    def _report(self, hook: str, *arguments: Any, logs: Mapping[str, Any] | None = None) -> None:
        self._calls[hook] += 1
        is_due = hook in self._saving and self._frequency and self._calls[hook] % self._frequency == 0
        metrics = selected((arguments[-1] if logs is None else logs) or {}, self._names)
        report_with_files(metrics, self._save if is_due else None)

    def _save(self, folder: str) -> None:
        self.model.save(Path(folder, self._filename))
        Path(folder, _PROGRESS_FILE).write_text(
            json.dumps({"epochs": self._epochs, "rate": self._configured_rate})
        )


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


def _rate_of(model: Any) -> float | None:
    """None for a schedule, which a checkpoint's weights leave as it is."""
    rate = model.optimizer.learning_rate
    return float(rate.numpy()) if isinstance(rate, keras.Variable) else None


def _with_suffix(filename: str) -> str:
    """Keras 3 saves under no other."""
    return filename if filename.endswith((".keras", ".h5")) else f"{filename}.keras"
