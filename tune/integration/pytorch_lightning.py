"""Reports Lightning's logged metrics to tune."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
from collections.abc import Callable, Sequence
from typing import Any

from tune.core.errors import FatalTrialError, needing
from tune.integration._optimizers import apply_torch_changes, torch_settings
from tune.integration._reporting import (
    Metrics,
    checked_hooks,
    metric_names,
    report_with_files,
    selected,
)
from tune.worker.session import get_context, report

__all__ = ["TuneReportCallback", "TuneReportCheckpointCallback"]

# Lightning comes under two names, and a Trainer refuses a callback that is only of the other.
_PACKAGES = [
    name
    for name in ("lightning.pytorch", "pytorch_lightning")
    if importlib.util.find_spec(name.split(".")[0])
]
with needing(__name__, "Lightning", "lightning"):
    _BASES = [importlib.import_module(name).Callback for name in _PACKAGES or ["lightning.pytorch"]]

_HOOKS = (
    *("fit_end", "test_batch_end", "test_end", "test_epoch_end", "train_batch_end", "train_end"),
    *("train_epoch_end", "validation_batch_end", "validation_end", "validation_epoch_end"),
)
_VALIDATION_ENDS = ("validation_end", "validation_epoch_end")
_SETTINGS_KEY = "tune_optimizer_settings"


class TuneReportCheckpointCallback(*_BASES):  # type: ignore[misc]
    """Reports what the module logs, with a checkpoint that `Trainer.fit(ckpt_path=...)` continues from.

    It reports after the module's own hook, and waits for the end of an epoch that a validation closes.
    When training continues, the optimizers and their schedulers get the settings that the config has changed.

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
        self._names = metric_names(metrics)
        self._filename = filename
        self._saves = save_checkpoints
        self._hooks = set(checked_hooks("on", on, _HOOKS))
        for hook in _HOOKS:
            setattr(self, f"on_{hook}", functools.partial(self._hear, hook))
        self._settings: dict[str, Any] | None = None
        self._restored_settings: dict[str, Any] | None = None
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._left_over: dict[str, Any] = {}
        """The values that earlier epochs logged."""
        self._is_last_batch = self._is_put_off = self._has_trained_epoch = self._has_validated = False

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        """Notes the optimizers' settings, before a checkpoint replaces them."""
        if (workers := get_context().world_size) not in (1, trainer.world_size):
            raise FatalTrialError(
                f"The trial has {workers} workers, but its Trainer has devices={trainer.num_devices}, "
                "so they would not train together. Pass devices=tune.get_context().world_size."
            )
        self._start_afresh()
        self._settings = torch_settings(*_optimizers_of(trainer))

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Stores those settings."""
        checkpoint[_SETTINGS_KEY] = self._settings

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        """Reads the settings that the checkpoint's trial had."""
        self._restored_settings = checkpoint.get(_SETTINGS_KEY)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        """Applies the settings in which this trial differs."""
        then = self._restored_settings
        self._restored_settings = None
        if then and self._settings:
            apply_torch_changes(*_optimizers_of(trainer), then, self._settings)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        """Notes which values are not this epoch's."""
        self._left_over = dict(trainer.callback_metrics)
        self._is_last_batch = False

    def _hear(self, hook: str, trainer: Any, module: Any, *arguments: Any, **_: Any) -> None:
        if trainer.sanity_checking:
            return
        is_due = hook in self._hooks
        if hook == "train_batch_end":
            batches = arguments[-1] + 1
            self._is_last_batch = trainer.is_last_batch or batches >= trainer.num_training_batches
        elif hook == "train_epoch_end":
            is_due |= self._is_put_off
            self._has_trained_epoch |= self._is_last_batch
            self._is_put_off = self._is_last_batch = False
        elif hook in _VALIDATION_ENDS:
            self._has_validated = True
            if is_due and self._is_last_batch:  # The epoch's training metrics are not computed yet.
                is_due = False
                self._is_put_off = True
        if is_due:
            _after_hook(module, f"on_{hook}", functools.partial(self._report, hook, trainer))

    def _report(self, hook: str, trainer: Any) -> None:
        # Every rank does the same, because computing a metric and saving can each wait for all of them.
        logged = dict(trainer.callback_metrics)
        write = functools.partial(self._save, trainer) if self._saves else None
        if trainer.is_global_zero:
            report_with_files(self._metrics(hook, trainer, logged), write)
            return
        if write is not None:
            write(os.curdir)  # Only the first rank writes.
        if get_context().rank:
            report()  # So that a stop reaches it here too.

    def _metrics(self, hook: str, trainer: Any, logged: dict[str, Any]) -> dict[str, Any]:
        is_training = trainer.state.fn == "fit" and hook not in ("train_end", "fit_end")
        has_seen_all = self._has_trained_epoch and (self._has_validated or not trainer.enable_validation)
        names = self._names or {name: name for name in logged}
        if is_training and not has_seen_all:
            names = {key: name for key, name in names.items() if name in logged}
        metrics = selected(logged, names)
        if not is_training or hook.endswith("batch_end"):
            return metrics
        return {key: value for key, value in metrics.items() if value is not self._left_over.get(names[key])}

    def _save(self, trainer: Any, folder: str) -> None:
        trainer.save_checkpoint(os.path.join(folder, self._filename))


class TuneReportCallback(TuneReportCheckpointCallback):
    """Reports, and saves nothing."""

    def __init__(self, metrics: Metrics = None, on: str | Sequence[str] = "validation_end") -> None:
        super().__init__(metrics, save_checkpoints=False, on=on)


def _optimizers_of(trainer: Any) -> tuple[list[Any], list[Any]]:
    return trainer.optimizers, [config.scheduler for config in trainer.lr_scheduler_configs]


def _after_hook(module: Any, name: str, then: Callable[[], None]) -> None:
    """Lightning is about to call the module's own hook, which may log what is to be reported."""
    hook = getattr(module, name)
    was_its_own = name in vars(module)

    def once(*arguments: Any, **keywords: Any) -> None:
        if was_its_own:
            setattr(module, name, hook)
        else:
            vars(module).pop(name, None)
        hook(*arguments, **keywords)
        then()

    setattr(module, name, once)
