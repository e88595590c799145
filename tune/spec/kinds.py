"""The kinds of value that options take. Each checks a value, and describes itself as JSON Schema."""

from __future__ import annotations

import datetime
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tune.core.errors import ConfigError, near_miss_hint
from tune.space.values import label, native


@dataclass(frozen=True)
class Kind:
    parse: Callable[[str, Any], Any]
    """Takes the option's name and a value; returns the value tidied, or raises ConfigError."""
    schema: Mapping[str, Any] | None = None
    """How a file writes it."""
    registry: Mapping[str, str] | None = None
    """The names that stand for classes, if it is an object that can be named."""


def refusal(name: str, expected: str, value: Any, hint: str = "") -> ConfigError:
    shown = repr(value) if isinstance(value, str) else label(value)
    return ConfigError(f"{name} must be {expected}, not {shown}.{hint}")


def whole(least: int, special: int | None = None, meaning: str = "") -> Kind:
    def parse(name: str, value: Any) -> int:
        number = native(value)
        is_whole = type(number) is int or (type(number) is float and number.is_integer())
        if not is_whole or (number < least and number != special):
            other = "" if special is None else f", or {special} {meaning}"
            raise refusal(name, f"a whole number, {least} or more{other}", value)
        return int(number)

    return Kind(parse, {"type": "integer", "minimum": least if special is None else special})


def one_of(*choices: Any) -> Kind:
    def parse(name: str, value: Any) -> Any:
        wanted = value.lower() if isinstance(value, str) else native(value)
        if not isinstance(wanted, str | int) or wanted not in choices:
            words = [choice for choice in choices if isinstance(choice, str)]
            hint = near_miss_hint(value, words) if isinstance(value, str) else ""
            listed = f"{', '.join(map(repr, choices[:-1]))} or {choices[-1]!r}"
            raise refusal(name, listed, value, hint)
        return choices[choices.index(wanted)]

    return Kind(parse, {"enum": list(choices)})


def list_of(item: Kind, *, or_single: bool = False) -> Kind:
    def parse(name: str, value: Any) -> list[Any]:
        if not isinstance(value, list | tuple) and not or_single:
            raise refusal(name, "a list", value)
        return [item.parse(name, each) for each in (value if isinstance(value, list | tuple) else [value])]

    schema = item.schema and {"type": "array", "items": item.schema}
    return Kind(parse, {"anyOf": [item.schema, schema]} if schema and or_single else schema)


def instance_of(kind: type, description: str, schema: Mapping[str, Any] | None = None) -> Kind:
    def parse(name: str, value: Any) -> Any:
        if isinstance(value, type) and issubclass(value, kind):
            raise ConfigError(f"{name} needs an instance, not the class: write {value.__name__}().")
        if not isinstance(value, kind):
            raise refusal(name, description, value)
        return value

    return Kind(parse, schema)


def _seconds(name: str, value: Any) -> float:
    seconds = value.total_seconds() if isinstance(value, datetime.timedelta) else native(value)
    if type(seconds) not in (int, float) or not 0 < seconds < math.inf:
        raise refusal(name, "a number of seconds above 0", value)
    return float(seconds)


def _text(name: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise refusal(name, "text", value)
    return str(value)


def _path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not (path := os.fspath(value)) or "\0" in path:
        raise refusal(name, "a path", value)
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", path):
        raise ConfigError(
            f"{name} must be a folder on this machine, not the URL {path!r}. "
            "Use a local or mounted folder; an experiment's folder can be copied anywhere afterwards."
        )
    return str(os.path.abspath(os.path.expanduser(path)))


def _function(name: str, value: Any) -> Any:
    if not callable(value):
        raise refusal(name, "a function", value)
    return value


FLAG = Kind(one_of(True, False).parse, {"type": "boolean"})
SECONDS = Kind(_seconds, {"type": "number", "exclusiveMinimum": 0})
TEXT = Kind(_text, {"type": "string"})
PATH = Kind(_path, {"type": "string"})
REFERENCE = {"type": "string", "pattern": ":"}
FUNCTION = Kind(_function, REFERENCE)
