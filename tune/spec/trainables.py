"""Checks that trials will be able to call a trainable."""

from __future__ import annotations

import functools
import inspect
from dataclasses import replace
from typing import Any

from tune.core.errors import ConfigError, about
from tune.shipping.wrappers import Wrapped, name_of, wrapped
from tune.spec.named import looked_up
from tune.storage.folder import plain_folder_name
from tune.worker.trainable import Trainable, overrides


def default_name(trainable: Any) -> str:
    """The name of an experiment that is given none."""
    name = "" if trainable is None else name_of(trainable)
    return plain_folder_name(name.rpartition(":")[2].strip("<>")) or "experiment"


@about("trainable")
def checked_trainable(given: Any) -> Wrapped:
    """The function or class itself, with its parameters and resources, however it was named or wrapped."""
    trainable = looked_up(wrapped(given))
    target = trainable.target
    name = name_of(trainable)
    if isinstance(target, functools.partial) and isinstance(target.func, type) and not target.args:
        trainable = replace(trainable, target=target.func, parameters=target.keywords | trainable.parameters)
        target = trainable.target
    if not isinstance(target, type):
        _check_call(target, name, trainable.parameters)
    elif not issubclass(target, Trainable) or not overrides(target, "step"):
        raise ConfigError(f"The class {name} must inherit from tune.Trainable and define step().")
    elif overrides(target, "save_checkpoint") != overrides(target, "load_checkpoint"):
        raise ConfigError(f"{name} must define both save_checkpoint and load_checkpoint, or neither.")
    elif not overrides(target, "__init__"):
        _check_call(functools.partial(target.setup, None), f"{name}.setup", trainable.parameters)  # type: ignore[arg-type]
    return trainable


def _check_call(function: Any, name: str, parameters: dict[str, Any]) -> None:
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        return
    try:
        signature.bind({}, **parameters)
    except TypeError as error:
        call = ", ".join(["config", *(f"{key}=..." for key in parameters)])
        raise ConfigError(
            f"A trial calls {name}({call}), which fails: {error}. "
            "It takes the config first; pass anything else with tune.with_parameters."
        ) from None
