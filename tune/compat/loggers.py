"""Ray Tune's two kinds of logger, as callbacks."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from tune.core.trial import Trial
from tune.loggers.callbacks import Callback


class LoggerCallback(Callback):
    """A callback with shorter signatures. Write the `log_` methods that you need."""

    def log_trial_start(self, trial: Trial) -> None:
        """A trial starts, or starts again."""

    def log_trial_restore(self, trial: Trial) -> None:
        """It starts from a checkpoint."""

    def log_trial_save(self, trial: Trial) -> None:
        """It has saved a checkpoint."""

    def log_trial_result(self, iteration: int, trial: Trial, result: dict[str, Any]) -> None:
        """It has reported a result."""

    def log_trial_end(self, trial: Trial, failed: bool = False) -> None:
        """It has ended."""

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        os.makedirs(trial.path, exist_ok=True)  # Loggers open their files there.
        self.log_trial_start(trial)

    def on_trial_restore(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.log_trial_restore(trial)

    def on_trial_save(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.log_trial_save(trial)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        self.log_trial_result(iteration, trial, result)

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.log_trial_end(trial, failed=False)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.log_trial_end(trial, failed=True)

    def _reads_checkpoints(self) -> bool:
        hooks = ("log_trial_save", "on_trial_save", "on_checkpoint")
        return any(getattr(type(self), name) is not getattr(LoggerCallback, name) for name in hooks)


class JsonLoggerCallback(LoggerCallback):
    """Asks for `result.json`, which every run writes unless `loggers` says otherwise."""


class CSVLoggerCallback(LoggerCallback):
    """Asks for `progress.csv`, likewise."""


class TBXLoggerCallback(LoggerCallback):
    """Asks for TensorBoard's events, likewise."""


class Logger:
    """The older kind: a class in `loggers=[...]`, of which each trial gets an instance."""

    def __init__(self, config: dict[str, Any], logdir: str, trial: Trial | None = None) -> None:
        self.config = config
        self.logdir = logdir
        self.trial = trial
        self._init()

    def _init(self) -> None:
        """Opens what it needs."""

    def on_result(self, result: dict[str, Any]) -> None:
        """Called with each result."""

    def update_config(self, config: dict[str, Any]) -> None:
        """Called when the trial starts again with another config."""

    def flush(self) -> None:
        """Called after a checkpoint."""

    def close(self) -> None:
        """Called when the trial ends."""


class NoopLogger(Logger):
    """Writes nothing."""


class JsonLogger(Logger):
    """Asks for `result.json`."""

    _format = "json"


class CSVLogger(Logger):
    """Asks for `progress.csv`."""

    _format = "csv"


class TBXLogger(Logger):
    """Asks for TensorBoard's events."""

    _format = "tensorboard"


DEFAULT_LOGGERS = (JsonLogger, CSVLogger, TBXLogger)


def split_loggers(loggers: Iterable[Any]) -> tuple[list[str], list[type[Logger]]]:
    """The formats that the run writes by itself, and the user's own classes."""
    formats = [getattr(each, "_format", each) for each in loggers]
    own = [each for each in loggers if isinstance(each, type) and each not in DEFAULT_LOGGERS]
    return [each for each in formats if isinstance(each, str)], own


class LegacyLoggerCallback(LoggerCallback):
    """Drives `Logger` classes."""

    def __init__(self, logger_classes: Iterable[type[Logger]]) -> None:
        self._classes = list(logger_classes)
        self._loggers: dict[str, list[Logger]] = {}

    def log_trial_start(self, trial: Trial) -> None:
        if trial.trial_id not in self._loggers:
            self._loggers[trial.trial_id] = [cls(trial.config, trial.path, trial) for cls in self._classes]
        for logger in self._loggers[trial.trial_id]:
            if logger.config is not trial.config:
                logger.config = trial.config
                logger.update_config(trial.config)

    def log_trial_result(self, iteration: int, trial: Trial, result: dict[str, Any]) -> None:
        for logger in self._loggers.get(trial.trial_id, ()):
            logger.on_result(result)

    def log_trial_save(self, trial: Trial) -> None:
        for logger in self._loggers.get(trial.trial_id, ()):
            logger.flush()

    def _reads_checkpoints(self) -> bool:
        return False

    def log_trial_end(self, trial: Trial, failed: bool = False) -> None:
        for logger in self._loggers.pop(trial.trial_id, ()):
            logger.close()

    def on_experiment_end(self, trials: list[Trial], **info: Any) -> None:
        for trial in trials:
            self.log_trial_end(trial)
