"""`Trainable` subclasses written with `_setup` and `_train`, and the methods for driving one by hand.

Stored experiments hold pickles that name the underscored functions here.
"""

from __future__ import annotations

import inspect
import os
import tempfile
from typing import Any

from tune.compat.session import with_derived_metrics
from tune.worker.metrics import plain_metrics
from tune.worker.trainable import Trainable, overrides, save_into


def add_todays_methods(cls: type[Trainable]) -> None:
    """Gives a user's class a `step` that calls its `_train`, and so on for each older method that it has."""
    if cls.step in (Trainable.step, _step):
        cls._has_older_methods = True
        for old, method in _TODAYS_METHODS.items():
            if hasattr(cls, old) and not overrides(cls, new := method.__name__.removeprefix("_")):
                setattr(cls, new, method)


def _setup(self: Any, config: dict[str, Any], **parameters: Any) -> None:
    if inspect.signature(self._setup).parameters:
        self._setup(config, **parameters)
    else:  # The very first form read self.config.
        self._setup(**parameters)


def _step(self: Any) -> Any:
    return with_derived_metrics(self._train(), self)


def _save_checkpoint(self: Any, checkpoint_dir: str) -> Any:
    return self._save(checkpoint_dir)


def _load_checkpoint(self: Any, checkpoint: Any) -> None:
    self._restore(checkpoint)


def _cleanup(self: Any) -> None:
    self._stop()


_TODAYS_METHODS: dict[str, Any] = {
    "_setup": _setup,
    "_train": _step,
    "_save": _save_checkpoint,
    "_restore": _load_checkpoint,
    "_stop": _cleanup,
}


def train(trainable: Trainable) -> dict[str, Any]:
    """Takes one step and returns its result."""
    iteration = trainable.iteration + 1
    result = plain_metrics(trainable.step())
    trainable.iteration = iteration
    return {"training_iteration": iteration, "done": False, **result}


def save(trainable: Trainable, checkpoint_dir: str | os.PathLike[str] | None = None) -> str:
    """Saves to a folder, by default a temporary one, and returns it for `restore`."""
    folder = tempfile.mkdtemp(prefix="checkpoint_") if checkpoint_dir is None else os.fspath(checkpoint_dir)
    os.makedirs(folder, exist_ok=True)
    save_into(trainable, os.path.abspath(folder))
    return folder
