"""The base for trainables written as classes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tune.core.checkpoint import DICT_FILE, Checkpoint
from tune.core.errors import TuneError
from tune.worker.session import get_context

_RETURNED_PATH_FILE = ".returned_path"


class Trainable:
    """Write `step`, and usually `setup`. With `save_checkpoint` and `load_checkpoint` it can be paused."""

    _iteration = 0

    def __init__(self, config: dict[str, Any] | None = None, **parameters: Any) -> None:
        self.config = {} if config is None else config
        self.setup(self.config, **parameters)

    def setup(self, config: dict[str, Any]) -> None:
        """Builds the model. Values given to `with_parameters` arrive as further keywords."""

    def step(self) -> Mapping[str, Any] | float:
        """Trains one step and returns its metrics. `done=True` among them ends the trial."""
        raise NotImplementedError(f"{type(self).__name__} must define step().")

    def save_checkpoint(self, checkpoint_dir: str) -> Mapping[str, Any] | str | None:
        """Writes the state into the folder, or returns it as a dict."""
        raise NotImplementedError(f"{type(self).__name__} must define save_checkpoint() to be saved.")

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Gets the dict or the path that `save_checkpoint` returned, or else the folder."""
        raise NotImplementedError(f"{type(self).__name__} must define load_checkpoint() to be restored.")

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """With `reuse_actors`: start afresh with this config and return True, to be spared a new `setup`."""
        return False

    def cleanup(self) -> None:
        """Frees what `setup` took."""

    def restore(self, checkpoint: Checkpoint | str | os.PathLike[str]) -> None:
        """Loads a stored checkpoint, such as `analysis.best_checkpoint`."""
        folder = os.fspath(checkpoint)
        if os.path.exists(os.path.join(folder, DICT_FILE)):
            self.load_checkpoint(Checkpoint(folder).to_dict())
        elif os.path.exists(marker := os.path.join(folder, _RETURNED_PATH_FILE)):
            with open(marker, "rb") as file:
                self.load_checkpoint(os.path.join(folder, os.fsdecode(file.read())))
        else:
            self.load_checkpoint(folder)

    @property
    def iteration(self) -> int:
        """The steps finished so far, those before the checkpoint included."""
        return self._iteration

    @iteration.setter
    def iteration(self, value: int) -> None:
        # Many classes keep their own count under this name.
        self._iteration = value

    @property
    def training_iteration(self) -> int:
        return self._iteration

    @property
    def trial_id(self) -> str:
        return get_context().trial_id

    @property
    def trial_name(self) -> str:
        return get_context().trial_name

    @property
    def logdir(self) -> str:
        return get_context().trial_dir


def overrides(cls: type[Trainable], method: str) -> bool:
    return getattr(cls, method) is not getattr(Trainable, method)


def save_into(trainable: Trainable, folder: str) -> None:
    returned = trainable.save_checkpoint(folder)
    if isinstance(returned, Mapping):
        Checkpoint.from_dict(returned).to_directory(folder)
    elif isinstance(returned, str | os.PathLike):
        relative = os.path.relpath(os.path.join(folder, returned), folder)
        if relative.split(os.sep)[0] == os.pardir:
            raise TuneError(
                f"save_checkpoint returned {returned}, outside the folder it was given. Write inside it."
            )
        if relative != os.curdir:
            with open(os.path.join(folder, _RETURNED_PATH_FILE), "wb") as file:
                file.write(os.fsencode(relative))
    elif returned is not None:
        raise TuneError(
            f"save_checkpoint returned a {type(returned).__name__}. Return a dict, a path or None."
        )
