"""Sends what a function has imported from a module as that module's own object, and not as a copy.

The script may have changed the object since, as with `cfg.merge_from_file(path)`. So a new process imports
the module, and whatever differs from the object there goes along.
"""

from __future__ import annotations

import functools
import hashlib
import importlib
import linecache
import os
import signal
import socket
import subprocess
import sys
import types
from collections import deque
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

from tune.space.values import fingerprint
from tune.worker.channel import Channel
from tune.worker.import_graph import import_statements
from tune.worker.libraries import is_installed, namespace_of, source_file
from tune.worker.process import LOADING_VARIABLE
from tune.worker.shipping import pack
from tune.worker.template import python_command

Place = tuple[str, str]
"""A module and a name in it."""
_Part = tuple[str, Any]
"""`("item", key)`, `("attribute", name)`, or `_WHOLE`."""

_WHOLE: _Part = ("whole", None)
_SCALARS = (type(None), bool, int, float, complex, str, bytes)
_MOST_PARTS = 1000


@dataclass(frozen=True, eq=False)
class _Reference:
    place: Place
    changed: dict[_Part, Any]
    removed: list[_Part]

    def __reduce__(self) -> tuple[Any, ...]:
        state = (self.changed, self.removed) if self.changed or self.removed else None
        return getattr, (sys.modules[self.place[0]], self.place[1]), state, None, None, _catch_up


def _catch_up(own: Any, state: tuple[dict[_Part, Any], list[_Part]]) -> None:
    """Makes the script's changes to the module's object. Stored pickles call this, so it must not move."""
    changed, removed = state
    for kind, key in removed:
        (own if kind == "item" else vars(own)).pop(key, None)
    for (kind, key), value in changed.items():
        if kind == "whole":
            own.clear()
            (own.extend if isinstance(own, list | deque) else own.update)(value)
        else:
            (own if kind == "item" else vars(own))[key] = value


class ImportedObjects:
    """Pack once with `find`, call `compare`, and pack again with `stand_in`."""

    def __init__(self) -> None:
        self.found: dict[Place, Any] = {}
        self._references: dict[Place, _Reference] = {}
        self._statements: dict[str, list[tuple[str | None, str]]] = {}

    def find(self, function: types.FunctionType, name: str, value: Any) -> Any:
        """Notes a variable of a function if it comes from a module, and then leaves it out."""
        if (place := self._place_of(function, name, value)) is None:
            return value
        self.found[place] = value
        return None

    def compare(self, imported_anyway: Collection[str]) -> None:
        """Decides which of those found can be sent by name, and with what changes."""
        # An array that nothing else could tell from a copy is better mapped than loaded by each trial.
        places = [
            place
            for place, value in self.found.items()
            if place[0] in imported_anyway or not hasattr(type(value), "__array__")
        ]
        for place, theirs in _as_imported(places).items():
            value = self.found[place]
            parts, ours = _parts(value), _digests(value)
            changed = {part: parts[part] for part in ours if ours[part] != theirs.get(part)}
            if _WHOLE in changed and type(value) not in (list, deque, set, dict):
                continue
            removed = [] if _WHOLE in changed else [part for part in theirs if part not in ours]
            if _WHOLE not in removed:
                self._references[place] = _Reference(place, changed, removed)

    def stand_in(self, function: types.FunctionType, name: str, value: Any) -> Any:
        """What to pickle for a variable of a function."""
        place = self._place_of(function, name, value)
        return value if place is None else self._references.get(place, value)

    def _place_of(self, function: types.FunctionType, name: str, value: Any) -> Place | None:
        if _is_sent_by_name(value):
            return None
        is_plain = type(value) in _SCALARS or (type(value) is tuple and not value)
        for variable, full_name in self._statements_around(function):
            module, _, attribute = full_name.rpartition(".")
            attribute = name if attribute == "*" else attribute
            if variable in (name, "*") and namespace_of(module).get(attribute, self) is value:
                is_constant = is_plain or isinstance(value, types.MethodType)
                is_own = module in self._own_modules
                return (module, attribute) if is_own or (is_installed(module) and not is_constant) else None
        # Equal numbers and words are often one object, so only a statement can tell where they are from.
        for place in () if is_plain else self._own_objects.get(id(value), ()):
            if namespace_of(place[0]) is not function.__globals__:
                return place
        return None

    def _statements_around(self, function: types.FunctionType) -> list[tuple[str | None, str]]:
        if (file := function.__code__.co_filename) not in self._statements:
            # A notebook has its imports in other cells, which only this cache knows.
            cells = [name for name in list(linecache.cache) if not os.path.exists(name)]
            package = function.__globals__.get("__package__") or ""
            self._statements[file] = [
                statement
                for name in ([file] if os.path.exists(file) else cells)
                for statement in import_statements("".join(linecache.getlines(name)), package)
            ]
        return self._statements[file]

    @functools.cached_property
    def _own_modules(self) -> list[str]:
        script = namespace_of("__main__")
        return [
            name
            for name in list(sys.modules)
            if source_file(name) and not is_installed(name) and name != "tune"
            if namespace_of(name) is not script and not name.endswith("main__")
        ]

    @functools.cached_property
    def _own_objects(self) -> dict[int, list[Place]]:
        places: dict[int, list[Place]] = {}
        for module in self._own_modules:
            for name, value in list(namespace_of(module).items()):
                places.setdefault(id(value), []).append((module, name))
        return places


def _is_sent_by_name(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, types.FunctionType):
        return "<" not in value.__qualname__
    is_library_name = kind.__module__ in ("logging", "typing") or kind.__name__ in ("ufunc", "dtype")
    is_wrapped_function = callable(value) and hasattr(value, "__wrapped__")
    is_definition = issubclass(kind, types.ModuleType | type | types.BuiltinFunctionType)
    return is_definition or is_library_name or is_wrapped_function


def _parts(value: Any) -> dict[_Part, Any]:
    """The pieces of an object that can be set one by one."""
    kind = type(value)
    pickling = ("__reduce__", "__reduce_ex__", "__getstate__", "__new__")
    is_record = kind is types.SimpleNamespace or (
        all(getattr(kind, method) is getattr(object, method) for method in pickling)
        and not any(vars(base).get("__slots__") for base in kind.__mro__)
    )
    items = dict(value) if isinstance(value, dict) else {}
    if not (is_record or isinstance(value, dict)) or len(items) > _MOST_PARTS:
        return {_WHOLE: value}
    if not all(type(key) in _SCALARS for key in items):
        return {_WHOLE: value}
    attributes = vars(value) if kind.__dictoffset__ else {}
    return {("item", key): item for key, item in items.items()} | {
        ("attribute", name): item for name, item in attributes.items()
    }


def _digests(value: Any) -> dict[_Part, str]:
    return {part: _digest(item) for part, item in _parts(value).items()}


def _digest(value: Any) -> str:
    if isinstance(value, types.FunctionType):
        return fingerprint(value)  # Without its globals, which are its module's own anyway.
    digest = hashlib.sha256()
    try:
        for chunk in pack(value, share_memory=True).chunks():
            digest.update(chunk)
    except Exception:  # Such as a lock or a connection.
        return fingerprint(value)
    return digest.hexdigest()


def _as_imported(places: list[Place]) -> dict[Place, dict[_Part, str]]:
    """The digests that a new process finds in those of the places that it has."""
    if not places:
        return {}
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            process = subprocess.Popen(
                python_command(__name__, "describe_imports", theirs.fileno()),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env={**os.environ, LOADING_VARIABLE: "1"},
            )
        try:
            channel = Channel(ours)
            channel.send((sys.argv, places))
            digests: dict[Place, dict[_Part, str]] = channel.receive()
        except (EOFError, ConnectionError):
            return {}
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    return digests


def describe_imports(descriptor: int) -> NoReturn:
    """The new process's side of `_as_imported`."""
    channel = Channel.adopt(descriptor)
    sys.argv[:], places = channel.receive()
    digests = {}
    for module, name in places:
        with suppress(BaseException):
            digests[module, name] = _digests(getattr(importlib.import_module(module), name))
    channel.send(digests)
    os._exit(0)
