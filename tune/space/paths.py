"""Places in nested dicts, lists and tuples."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

Path = tuple[Any, ...]
"""The keys and indices that lead to a value."""

Branch = tuple[int, ...]
"""The option taken at each choice above a value."""


def path_name(path: Path) -> str:
    """A path as users write it: `a/b`."""
    return "/".join(map(str, path))


def children(value: Any) -> Iterable[tuple[Any, Any]]:
    """The keys or indices of a container, each with its value. Anything else has none."""
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, (list, tuple)) else ()


def rebuilt(container: Any, items: list[Any]) -> Any:
    """A container like `container` with other values."""
    if isinstance(container, dict):
        filled = dict(zip(container, items, strict=True))
        if type(container) is not dict:
            with suppress(Exception):  # Such as a defaultdict, which takes other arguments.
                return type(container)(filled)
        return filled
    if hasattr(container, "_make"):
        return container._make(items)
    return tuple(items) if isinstance(container, tuple) else items


def value_at(config: Any, path: Path) -> Any:
    """Raises LookupError when the config has no such place."""
    for key in path:
        if not isinstance(config, dict) and not (isinstance(config, (list, tuple)) and isinstance(key, int)):
            raise LookupError(path_name(path))
        config = config[key]
    return config


def has_path(config: Any, path: Path) -> bool:
    """Whether `value_at` would find a value."""
    try:
        value_at(config, path)
    except LookupError:
        return False
    return True
