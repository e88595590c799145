"""Importing this file redirects Ray's imports, as `python -m tune.compat` does.

A launched script's trainable is made to refer to it first. So wherever that is unpickled, on a cluster's node
or by `tune confirm`, the user's modules find what they found in the script.
"""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tune.compat.redirect import redirect_imports
from tune.compat.runtime import LAUNCHED_VARIABLE
from tune.compat.session import as_ray_reads, checkpoint_dir
from tune.shipping.wrappers import Adapter, name_of
from tune.worker.session import current_session
from tune.worker.trainable import Trainable, overrides, save_into

os.environ.setdefault(LAUNCHED_VARIABLE, "imports")
os.environ.setdefault("TUNE_ORIG_WORKING_DIR", os.getcwd())
redirect_imports()


class _Launched:
    """Marks a launched script's trainable, which is spared the checks that would refuse what Ray runs."""

    _is_launched = True


class _LaunchedFunction(_Launched, Adapter):
    def __init__(self, function: Any, name: str) -> None:
        self.function = function
        self.__name__ = name

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if session := current_session():
            session.rewrite_result = as_ray_reads
        return self.function(*arguments, **keywords)

    @property
    def __signature__(self) -> inspect.Signature | None:
        with suppress(TypeError, ValueError):
            return inspect.signature(self.function, follow_wrapped=False)
        return None


class _LaunchedClass(_Launched):
    def step(self: Any) -> Any:
        result = as_ray_reads(super().step(), self)  # type: ignore[misc]
        asks_to_be_saved = isinstance(result, Mapping) and result.get("should_checkpoint")
        if asks_to_be_saved and current_session() and overrides(type(self), "save_checkpoint"):
            self._iteration += 1  # The step is over, and what is saved may count on that.
            with checkpoint_dir() as folder:
                save_into(self, folder)
        return result


def _cannot_load(trainable: Any, checkpoint: Any) -> None:
    """Ray runs a class that only saves, until it has to be restored."""
    raise NotImplementedError(f"{type(trainable).__name__} must define load_checkpoint() to be restored.")


def carrying_redirection(target: Any) -> Any:
    """A function or class that does as `target` does, and whose pickle imports this file."""
    from tune.worker.command import Program

    if isinstance(target, type):
        if issubclass(target, _Launched) or not (issubclass(target, Trainable) and overrides(target, "step")):
            return target
        metaclass: Any = type(target)
        members: dict[str, Any] = {"__module__": __name__}
        if overrides(target, "save_checkpoint") and not overrides(target, "load_checkpoint"):
            members["load_checkpoint"] = _cannot_load
        return metaclass(target.__name__, (_LaunchedClass, target), members)
    if isinstance(target, functools.partial) and isinstance(target.func, type):
        return functools.partial(carrying_redirection(target.func), *target.args, **target.keywords)
    return target if isinstance(target, _Launched | Program) else _LaunchedFunction(target, name_of(target))
