"""`tune.run`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar, cast

from tune.analysis.experiment import ExperimentAnalysis
from tune.runner.interrupts import Interrupts
from tune.spec.launch import Launch
from tune.spec.options import OPTIONS, Options

__all__ = ["run"]

_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")


def _takes_arguments_of(
    table: Callable[_Arguments, Any],
) -> Callable[[Callable[..., _Returned]], Callable[_Arguments, _Returned]]:
    """Gives a function the table's signature and descriptions, for editors and `help`."""

    def decorate(function: Callable[..., _Returned]) -> Callable[_Arguments, _Returned]:
        described = "".join(f"    {name}: {option.metadata['doc']}\n" for name, option in OPTIONS.items())
        function.__doc__ = f"{inspect.getdoc(function)}\n\nArgs:\n{described}"
        vars(function)["__signature__"] = inspect.signature(table).replace(
            return_annotation="ExperimentAnalysis"
        )
        return cast(Callable[_Arguments, _Returned], function)

    return decorate


def _launch(trainable: Any, options: Mapping[str, Any], **how: Any) -> Launch:
    from tune.compat.translate import translated

    return Launch(*translated(trainable, options), **how)


@_takes_arguments_of(Options)
def run(trainable: Any, **options: Any) -> ExperimentAnalysis:
    """Tunes a function, a `Trainable` subclass, a registered name or a `tune.command`."""
    launch = _launch(trainable, options)
    interrupts = Interrupts()
    with interrupts.caught():
        return launch.run(interrupts)
