"""Functions that take a `reporter` or a `checkpoint_dir`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Collection
from typing import Any

from tune.worker.metrics import is_result
from tune.worker.wrappers import name_of

_REPORTER_NAMES = ("reporter", "status_reporter")
_SAVING_CALLS = frozenset({"checkpoint_dir", "make_checkpoint_dir"})


def in_todays_form(function: Any, supplied: Collection[str]) -> Any:
    """The function itself, unless it is of an older form. `supplied` is what `with_parameters` gives it."""
    inner, bound = function, set(supplied)
    while isinstance(inner, functools.partial):
        bound.update(inner.keywords)
        inner = inner.func
    try:
        parameters = list(inspect.signature(function).parameters.values())[1:]
    except (TypeError, ValueError):
        return function
    free = {each.name: each.default for each in parameters if each.name not in bound}
    reporter = next((name for name in _REPORTER_NAMES if free.get(name, 0) is inspect.Parameter.empty), None)
    takes_folder = any(free.get("checkpoint_dir", 0) is unset for unset in (None, inspect.Parameter.empty))
    code = getattr(inner, "__code__", None)
    names = code.co_names if code else ()
    saves = not _SAVING_CALLS.isdisjoint(names) and ("tune" in names or "ray" in names)
    if isinstance(inner, type | _OldFunction) or not (reporter or takes_folder or saves):
        return function
    return _OldFunction(function, reporter, takes_folder)


class _OldFunction:
    def __init__(self, function: Any, reporter: str | None, takes_folder: bool) -> None:
        self.function, self.reporter, self.takes_folder = function, reporter, takes_folder
        self.__name__ = name_of(function)

    def __call__(self, config: dict[str, Any], /, **parameters: Any) -> Any:
        from tune.compat.session import keep_unreported_checkpoint

        returned = self.function(config, **parameters, **self._old_arguments())
        if not is_result(returned):  # A returned result takes the checkpoint with it.
            keep_unreported_checkpoint()
        return returned

    def _old_arguments(self) -> dict[str, Any]:
        from tune.compat.session import StatusReporter
        from tune.worker.session import get_checkpoint

        arguments: dict[str, Any] = {self.reporter: StatusReporter()} if self.reporter else {}
        if self.takes_folder:
            checkpoint = get_checkpoint()
            arguments["checkpoint_dir"] = checkpoint and checkpoint.path
        return arguments
