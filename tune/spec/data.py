"""A spec as plain JSON data and back. Data holds no code and names none, so reading it runs none."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from tune.core.errors import ConfigError
from tune.space.errors import SpaceError
from tune.space.paths import children
from tune.spec.options import OPTIONS, ExperimentSpec
from tune.storage.codec import decode, encode

_ONLY_DATA = "Data takes numbers, text, lists, dicts, domains other than sample_from, and built-in plug-ins."


def to_data(spec: ExperimentSpec) -> dict[str, Any]:
    """The options that were given, fit for `json.dumps`. Raises ConfigError if the spec holds code.

    Call it before planning, which sets the scheduler and the searcher up.
    """
    if spec.trainable is not None:
        raise ConfigError("A spec with a trainable cannot be written as data, because a trainable is code.")
    data = {}
    for name, given in spec.given.items():
        tidy = getattr(spec, name)
        data[name] = encode(tidy if isinstance(tidy, str | int | float | dict) else _by_name(name, given))
        _refuse_code(name, data[name])
    return data


def from_data(data: Any) -> ExperimentSpec:
    """The spec, without a trainable, that `to_data` wrote or that somebody wrote by hand. It is checked."""
    if not isinstance(data, Mapping):
        raise ConfigError(f"A spec must be a dict of options, such as {{'metric': 'loss'}}, not {data!r}.")
    options = {}
    for name, value in data.items():
        try:
            options[name] = decode(value)
        except SpaceError:
            raise
        except (LookupError, TypeError, ValueError) as error:
            raise ConfigError(f"{name} has a `$` key that cannot be read: {error!r}.") from None
        _refuse_code(name, encode(options[name]))
    return ExperimentSpec.from_options(None, options)


def _by_name(option: str, value: Any) -> Any:
    """An object of a built-in class as a dict of its name and settings. Anything else stays as it is."""
    cls = type(value)
    for name, reference in _registry(option).items():
        if reference == f"{cls.__module__}:{cls.__name__}":
            parameters = inspect.signature(cls).parameters
            if not all(hasattr(value, each) for each in parameters):
                raise ConfigError(
                    f"{cls.__name__} does not keep all its settings, so it cannot be written as data. "
                    f"Give it by name: {option}={{'type': {name!r}, ...}}."
                )
            return {"type": name} | {each: getattr(value, each) for each in parameters}
    return value


def _registry(option: str) -> Mapping[str, str]:
    return (option in OPTIONS and OPTIONS[option].kind.registry) or {}


def _refuse_code(option: str, encoded: Any) -> None:
    named = encoded.get("type") if isinstance(encoded, dict) else encoded
    if _registry(option) and ":" in str(named):
        raise ConfigError(f"{option} names code, {named!r}, so it is not plain data. {_ONLY_DATA}")
    if (found := _object_in(encoded)) is not None:
        raise ConfigError(f"{option} holds the object {found}, so it is not plain data. {_ONLY_DATA}")


def _object_in(encoded: Any) -> str | None:
    """The label of the first object that the codec has no JSON for."""
    if isinstance(encoded, dict) and "$object" in encoded:
        return str(encoded["$object"])
    found = (_object_in(child) for _, child in children(encoded))
    return next((label for label in found if label is not None), None)
