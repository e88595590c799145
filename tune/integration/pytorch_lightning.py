"""Reports Lightning's logged metrics to tune."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
from collections.abc import Sequence
from typing import Any

from tune.integration._reporting import (
    Metrics,
    checked_hooks,
    metric_names,
    needing,
    report_with_files,
    selected,
)

__all__ = ["TuneReportCallback", "TuneReportCheckpointCallback"]

# Lightning comes under two names, and a Trainer refuses a callback that is only of the other.
_PACKAGES = [
    name
    for name in ("lightning.pytorch", "pytorch_lightning")
    if importlib.util.find_spec(name.split(".")[0])
]
with needing("Lightning", "lightning"):
    _BASES = [importlib.import_module(name).Callback for name in _PACKAGES or ["lightning.pytorch"]]

_HOOKS = (
    *("fit_end", "test_batch_end", "test_end", "test_epoch_end", "train_batch_end", "train_end"),
    *("train_epoch_end", "validation_batch_end", "validation_end", "validation_epoch_end"),
)


class TuneReportCheckpointCallback(*_BASES):  # type: ignore[misc]
    """Reports what the module logs, with a checkpoint that `Trainer.fit(ckpt_path=...)` continues from.

    Args:
        metrics: The logged names to report, or a dict from new names to them. By default, all.
        filename: Lightning's file in a checkpoint.
        save_checkpoints: Whether each report has a checkpoint.
        on: The hook, or hooks, to report in, such as `train_epoch_end`.
    """

    def __init__(
        self,
        metrics: Metrics = None,
        filename: str = "checkpoint",
        save_checkpoints: bool = True,
        on: str | Sequence[str] = "validation_end",
    ) -> None:
        self._names, self._filename, self._saves = metric_names(metrics), filename, save_checkpoints
        for hook in checked_hooks("on", on, _HOOKS):
            setattr(self, f"on_{hook}", self._report)

    def _report(self, trainer: Any, *_: Any, **__: Any) -> None:
        if trainer.sanity_checking:
            return
        write = functools.partial(self._save, trainer) if self._saves else None
        if trainer.is_global_zero:
            report_with_files(selected(trainer.callback_metrics, self._names), write)
        elif write is not None:
            write(os.curdir)  # Every process takes part in saving, and only the first writes.

    def _save(self, trainer: Any, folder: str) -> None:
        trainer.save_checkpoint(os.path.join(folder, self._filename))


class TuneReportCallback(TuneReportCheckpointCallback):
    """Reports, and saves nothing."""

    def __init__(self, metrics: Metrics = None, on: str | Sequence[str] = "validation_end") -> None:
        super().__init__(metrics, save_checkpoints=False, on=on)
