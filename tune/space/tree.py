"""Walking the dicts, lists and tuples that hold a space's domains."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

from tune.space.constructors import grid_search
from tune.space.domains import Choice, Domain

Path = tuple[Any, ...]
"""The keys and indices that lead to a value."""

Branch = tuple[int, ...]
"""The option taken at each choice above a value."""

_DEEPEST_PATH, _MOST_NESTED_OBJECTS = 12, 3


def path_name(path: Path) -> str:
    return "/".join(map(str, path))


def as_domain(value: Any) -> Domain | None:
    """The domain that `value` is, or spells as `{"grid_search": [...]}`."""
    if isinstance(value, Domain):
        return value
    if isinstance(value, dict) and len(value) == 1 and "grid_search" in value:
        return grid_search(value["grid_search"])
    return None


def children(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, dict):
        return value.items()
    return enumerate(value) if isinstance(value, list | tuple) else ()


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


def domains_in(value: Any, path: Path = ()) -> Iterator[tuple[Path, Domain]]:
    """The outermost domains, with their paths."""
    if (domain := as_domain(value)) is not None:
        yield path, domain
        return
    for key, child in children(value):
        if isinstance(child, Domain | dict | list | tuple):
            yield from domains_in(child, (*path, key))


def holds_domain(value: Any) -> bool:
    return next(domains_in(value), None) is not None


def conditional_options(choice: Choice) -> Iterator[tuple[int, Any]]:
    """The options that hold domains, with their indices."""
    if not isinstance(choice.categories, range):
        yield from ((index, item) for index, item in enumerate(choice.categories) if holds_domain(item))


def value_at(config: Any, path: Path) -> Any:
    """Raises LookupError when the config has no such place."""
    for key in path:
        if not isinstance(config, dict) and not (isinstance(config, list | tuple) and isinstance(key, int)):
            raise LookupError(path_name(path))
        config = config[key]
    return config


def hidden_domain(value: Any, path: Path = (), objects_above: int = 0) -> Path | None:
    """The path of a domain in a set or among an object's attributes, where nothing would ever draw it."""
    if isinstance(value, Domain) and objects_above:
        return path
    if isinstance(value, ModuleType) or len(path) > _DEEPEST_PATH:
        return None
    below: Iterable[tuple[Path, Any]] = ()
    if isinstance(value, Choice) and not isinstance(value.categories, range):
        below = ((path, option) for option in value.categories)
    elif isinstance(value, dict | list | tuple):
        below = (((*path, key), child) for key, child in children(value))
    elif isinstance(value, set | frozenset):
        below, objects_above = ((path, member) for member in value), objects_above + 1
    elif not isinstance(value, Domain) and not callable(value) and objects_above < _MOST_NESTED_OBJECTS:
        below = (((*path, key), child) for key, child in getattr(value, "__dict__", {}).items())
        objects_above += 1
    return next(filter(None, (hidden_domain(child, place, objects_above) for place, child in below)), None)
