"""A trainable together with its data and its needs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tune.core.errors import ConfigError

Resources = Mapping[str, Any] | Callable[[dict[str, Any]], Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class Wrapped:
    target: Any
    parameters: dict[str, Any] = field(default_factory=dict, repr=False)
    resources: Resources | None = None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.target(*args, **{**self.parameters, **kwargs})


def wrapped(trainable: Any) -> Wrapped:
    if isinstance(trainable, Wrapped):
        return trainable
    if not callable(trainable) and not isinstance(trainable, str):
        raise ConfigError(
            f"The trainable must be a function or a Trainable subclass, not {type(trainable).__name__}. "
            "Pass it without calling it: tune.run(train), not tune.run(train())."
        )
    return Wrapped(trainable)


def name_of(trainable: Any) -> str:
    while isinstance(trainable, Wrapped | functools.partial):
        trainable = trainable.target if isinstance(trainable, Wrapped) else trainable.func
    return (
        trainable if isinstance(trainable, str) else getattr(trainable, "__name__", type(trainable).__name__)
    )


def with_parameters(trainable: Any, /, **parameters: Any) -> Any:
    """Passes large or constant values to a function, or to a class's `setup`, as keywords.

    They are written once, and arrays are shared between trials until one writes to them.
    """
    inner = wrapped(trainable)
    return replace(inner, parameters={**inner.parameters, **parameters})


def with_resources(trainable: Any, resources: Resources) -> Any:
    """Says what each trial needs, as `{"cpu": 2, "gpu": 0.5}` or as a function of its config."""
    return replace(wrapped(trainable), resources=resources)
