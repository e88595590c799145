"""Names and identities for config values, whatever their type."""

from __future__ import annotations

import functools
import hashlib
import re
import sys
import types
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_LONGEST_LABEL = 120
_DEEPEST_FINGERPRINT = 8


@dataclass(frozen=True, repr=False)
class Opaque:
    """Stands for a stored object that was not unpickled."""

    name: str
    fingerprint: str

    def __repr__(self) -> str:
        return self.name


def native(value: Any) -> Any:
    """The Python scalar for a numpy one; anything else as it is."""
    is_numpy = isinstance(value, getattr(sys.modules.get("numpy"), "generic", ()))
    return value.item() if is_numpy else value


def label(value: Any) -> str:
    """Short text for people, without memory addresses."""
    if isinstance(value, str):
        return str.__str__(value)  # Plain text, also for a member of a StrEnum.
    if isinstance(value, type | types.FunctionType | types.BuiltinFunctionType):
        return value.__name__
    if isinstance(value, list | tuple | dict):
        return _ADDRESS.sub("", repr(value))
    text = " ".join(_ADDRESS.sub("", repr(native(value))).split())
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 3] + "..."


def fingerprint(value: Any, _depth: int = 0) -> str:
    """Text that is the same for equal values in any process, and tells `1`, `1.0` and `True` apart."""
    value = native(value)
    if value is None or type(value) in (bool, int, float, str, bytes):
        return repr(value)
    if isinstance(value, Opaque):
        return value.fingerprint
    if _depth > _DEEPEST_FINGERPRINT:
        return type(value).__name__
    if type(value) in (list, tuple):
        items = ",".join(fingerprint(item, _depth + 1) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if type(value) is dict:
        pairs = (f"{fingerprint(key)}:{fingerprint(item, _depth + 1)}" for key, item in value.items())
        return "{" + ",".join(sorted(pairs)) + "}"
    parts = fingerprint(_identity(value), _depth + 1)
    return "<" + hashlib.blake2b(parts.encode(errors="backslashreplace"), digest_size=8).hexdigest() + ">"


def _identity(value: Any) -> list[Any]:
    if isinstance(value, type):
        return [value.__module__, value.__qualname__]
    if isinstance(value, types.FunctionType):
        # A named function stays itself when its body is edited; a lambda has only its body.
        code = value.__code__
        body = [code.co_code, code.co_names, code.co_consts] if value.__name__ == "<lambda>" else []
        return [value.__qualname__, value.__defaults__, _closure(value), *body]
    if isinstance(value, types.CodeType):
        return [value.co_code, value.co_names]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, set | frozenset):
        return sorted(fingerprint(item) for item in value)
    kind = type(value).__qualname__
    if type(value).__module__ == "numpy" and hasattr(value, "tobytes") and not value.dtype.hasobject:
        return [kind, value.shape, hashlib.blake2b(value.tobytes()).hexdigest()]
    if repr(value) == object.__repr__(value):
        return [kind, dict(getattr(value, "__dict__", {}))]
    return [kind, _ADDRESS.sub("", repr(value))]


def _closure(function: types.FunctionType) -> list[Any]:
    contents = []
    for cell in function.__closure__ or ():
        try:
            contents.append(cell.cell_contents)
        except ValueError:  # A variable that is not bound yet.
            continue
    return [item for item in contents if item is None or isinstance(item, int | float | str | tuple)]


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """`{"a": {"b": 1}}` as `{"a/b": 1}`. Lists and empty dicts are values."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, dict) and value:
            flat.update(flatten(value, f"{prefix}{key}/"))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def copy_containers(value: Any) -> Any:
    """New dicts, lists and tuples around the same objects."""
    if type(value) is dict:
        return {key: copy_containers(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(copy_containers(item) for item in value)
    return value


def merged(base: Mapping[Any, Any], overrides: Mapping[Any, Any]) -> dict[Any, Any]:
    """`base` with `overrides` laid over it, dict by dict. Neither is changed."""
    result = dict(base)
    for key, value in overrides.items():
        below = result.get(key)
        result[key] = merged(below, value) if isinstance(below, dict) and isinstance(value, dict) else value
    return result
