"""What the callbacks for XGBoost and LightGBM share."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, ClassVar

from tune.core.checkpoint import Checkpoint
from tune.core.checks import checks_arguments
from tune.core.errors import ConfigError
from tune.integration._reporting import (
    Frequency,
    Metrics,
    metric_names,
    report_with_files,
    selected,
)
from tune.worker.session import current_session, get_checkpoint

Postprocessing = Callable[[dict[str, Any]], dict[str, Any]]


class BoostingCallback:
    """Reports each round's scores, and saves the booster. A subclass hears of the rounds from its library."""

    _booster_type: ClassVar[Any]
    _default_filename: ClassVar[str]
    _rounds_of: ClassVar[Any]

    @checks_arguments
    def __init__(
        self,
        metrics: Metrics = None,
        filename: str | None = None,
        frequency: Frequency = 0,
        checkpoint_at_end: bool = True,
        results_postprocessing_fn: Postprocessing | None = None,
    ) -> None:
        """
        Args:
            metrics: The scores to report, or a dict from new names to them. By default, all.
            filename: The booster's file in a checkpoint.
            frequency: Saves every so many rounds; 0 is never.
            checkpoint_at_end: Also saves when training is complete or paused.
            results_postprocessing_fn: Changes the dict of scores before it is reported.
        """
        self._names = metric_names(metrics)
        self._filename = filename or self._default_filename
        self._frequency = frequency
        self._at_end = checkpoint_at_end
        self._postprocess = results_postprocessing_fn

    @classmethod
    def get_model(cls, checkpoint: Checkpoint, filename: str | None = None) -> Any:
        """The booster in a checkpoint."""
        with checkpoint.as_directory() as folder:
            return cls._booster_type(model_file=os.path.join(folder, filename or cls._default_filename))

    @classmethod
    def restore(cls, rounds: int, filename: str | None = None) -> tuple[Any, int]:
        """The booster that this trial continues from, or None, and how many of `rounds` are left to train."""
        if (checkpoint := get_checkpoint()) is None:
            return None, rounds
        booster = cls.get_model(checkpoint, filename)
        return booster, max(rounds - cls._rounds_of(booster), 0)

    def _report(self, scores: dict[str, Any], rounds: int, model: Any) -> None:
        if not scores:
            raise ConfigError(
                "There is nothing to report. Train with a validation set: evals= or valid_sets=."
            )
        write = self._writer(model)
        if self._frequency and write is None:
            raise ConfigError(
                "Cross-validation has no single model to save. Pass frequency=0 to the callback."
            )
        metrics = selected(scores, self._names)
        if self._postprocess is not None:
            metrics = self._postprocess(metrics)
        is_due = bool(self._frequency) and rounds % self._frequency == 0
        session = current_session()
        if session is not None and self._at_end and not is_due:
            # `max_t`, `stop` or a pause may end training with this result, and the runner then asks for it.
            session.report(metrics, save=write)
        else:
            report_with_files(metrics, write if is_due else None)

    def _finish(self, model: Any) -> None:
        """Makes the model the checkpoint of the result that was just reported, unless that has one."""
        session = current_session()
        if self._at_end and session and not session.is_saved and (write := self._writer(model)):
            session.save_latest(write)

    def _writer(self, model: Any) -> Callable[[str], None] | None:
        """None in cross-validation."""
        if not isinstance(model, self._booster_type):
            return None
        return lambda folder: model.save_model(os.path.join(folder, self._filename))


class WithoutCheckpoints(BoostingCallback):
    """Listed before a `BoostingCallback`, it leaves out the arguments for saving."""

    def __init__(
        self, metrics: Metrics = None, results_postprocessing_fn: Postprocessing | None = None
    ) -> None:
        super().__init__(
            metrics, checkpoint_at_end=False, results_postprocessing_fn=results_postprocessing_fn
        )
