"""Gives a trial the modules' own objects, and not copies, with the changes that the script has made to them.

Such changes are `settings.EPOCHS = 5` and `cfg.merge_from_file(path)`. Where there may be one, a new process
imports the module, and whatever differs from the object there goes along.
"""

from __future__ import annotations

import copy
import functools
import linecache
import os
import sys
import types
from collections import deque
from collections.abc import Collection, Mapping
from typing import Any, Protocol

from tune.core.credentials import without_secrets
from tune.core.errors import ConfigError
from tune.core.pickling import Call
from tune.shipping.import_graph import imports_in_text
from tune.shipping.introspection import Import
from tune.shipping.libraries import (
    Place,
    is_installed,
    is_of_one_process,
    namespace_of,
    own_modules,
    value_at,
)
from tune.shipping.packing import Parcel, pack
from tune.shipping.reimport import CONTENTS, OBJECT, SCALARS, Part, as_imported, digests_of, parts_of

_Change = tuple[dict[Part, Any], list[Part]]
"""The parts to set, and those to remove."""
_Ways = Collection[tuple[Any, ...]]
"""What trials read of an object: `.lr` is `("lr",)`, `["lr"]` is `(("lr",),)`, and all of it is `()`."""


class Evidence(Protocol):
    """What the source code tells of a module's variable. A run's fingerprint provides it."""

    def may_have_set(self, place: Place) -> bool:
        """Whether the script may have replaced or changed its value."""

    def may_have_rebound(self, place: Place) -> bool:
        """Whether the script may have given it another object."""

    def is_drawn(self, place: Place) -> bool:
        """Whether it is data that may come out differently at each import."""

    def is_settled(self, place: Place) -> bool:
        """Whether it is sure to be what a new import would give."""

    def made_with(self, name: str) -> set[str]:
        """If trials make this for themselves: its name, and those of the flags that they set with it."""


def _catch_up(trainable: Any, changes: list[tuple[types.ModuleType, str, _Change]]) -> Any:
    """Makes the script's changes to the modules. The stored trainable calls this as it is loaded."""
    for module, path, (changed, removed) in changes:
        *classes, name = path.split(".")
        owner = functools.reduce(getattr, classes, module)
        if OBJECT in changed:
            setattr(owner, name, changed[OBJECT])
        else:
            _change(getattr(owner, name), changed, removed)
    return trainable


def _change(own: Any, changed: dict[Part, Any], removed: list[Part]) -> None:
    for kind, key in removed:
        (own if kind == "item" else vars(own)).pop(key, None)
    for (kind, key), value in changed.items():
        if kind == "contents":
            own.clear()
            (own.extend if isinstance(own, list | deque) else own.update)(value)
        else:
            (own if kind == "item" else vars(own))[key] = value


class ImportedObjects:
    """Pack once with `find`, call `compare`, and pack `with_changes` with `stand_in`."""

    def __init__(self, evidence: Evidence) -> None:
        self.found: dict[Place, Any] = {}
        self.changes: dict[Place, _Change] = {}
        self._evidence = evidence
        self._named: set[Place] = set()
        self._replacements: dict[int, Any] = {}
        self._imports_around = functools.cache(_imports_around)
        self._own_modules = own_modules()
        self._own_objects: dict[int, list[Place]] = {}
        for module in self._own_modules:
            for name, value in list(namespace_of(module).items()):
                self._own_objects.setdefault(id(value), []).append((module, name))

    def find(self, function: types.FunctionType, name: str, value: Any) -> Any:
        """Notes a variable of a function if it comes from a module, and then leaves it out."""
        if (place := self._place_of(function, name, value)) is None:
            return value
        self.found[place] = value
        return None

    def compare(self, parcel: Parcel, read: Mapping[Place, _Ways]) -> None:
        """Decides what is sent by name, and with what changes. Trials `read` those through their modules."""
        written = {place: value_at(place, None) for place in read if self._evidence.may_have_set(place)}
        for value in written.values():
            self._failure(value)  # It may hold the script's functions, with variables to be found.
        shared = {id(value_at(place, None)) for place in read}
        # An array that nothing else could tell from a copy is better mapped than loaded by each trial.
        named = {
            place: value
            for place, value in list(self.found.items())
            if id(value) in shared or not hasattr(type(value), "__array__") or self._failure(value)
        }
        values = written | {
            place: value for place, value in named.items() if not self._evidence.is_settled(place)
        }
        theirs = as_imported([each for each in self._own_modules if each in parcel.modules], [*values])
        for place, value in values.items():
            # One object may have several names, and be read in other ways under each.
            ways = [way for each in read if value_at(each, None) is value for way in read[each]]
            ways += [() for each in self.found.values() if each is value]
            change = self._change_of(place, value, theirs.get(place, {}), ways, parcel)
            if OBJECT in change[0] and not is_of_one_process(value):
                named.pop(place, None)
            if place in written or place in named:
                self.changes[place] = change
        self._check_drawn(
            {place: value for place, value in written.items() if self._evidence.is_drawn(place)}
        )
        self._drop_unsendable()
        self._named = set(named)

    def _change_of(
        self, place: Place, value: Any, theirs: dict[Part, str], ways: _Ways, parcel: Parcel
    ) -> _Change:
        parts = parts_of(value)
        ours = digests_of(value)
        is_rebound = self._evidence.may_have_rebound(place)
        if ours == theirs and not (is_rebound and CONTENTS in parts and self._failure(value)):
            return {}, []
        can_be_changed = (
            ours[OBJECT] == theirs.get(OBJECT)
            and (CONTENTS in ours) == (CONTENTS in theirs)
            and (CONTENTS not in ours or type(value) in (list, deque, set, dict))
        )
        if not can_be_changed or (is_rebound and not self._failure(value)):
            return {OBJECT: self._replacement(value, ways, parcel)}, []
        needed = _needed({*ours, *theirs}, ways)
        changed = {part: parts[part] for part in parts if part in needed and ours[part] != theirs.get(part)}
        return changed, [part for part in theirs if part not in ours]

    def _replacement(self, value: Any, ways: _Ways, parcel: Parcel) -> Any:
        """Without the credentials in it that no trial reads, as among a script's arguments."""
        if id(value) not in self._replacements:
            parts = parts_of(value)
            unread = [
                part
                for part in parts.keys() - _needed(set(parts), ways)
                if type(text := parts[part]) is str and without_secrets(text, part[1]) != text
                if text.encode(errors="surrogatepass") not in parcel.pickled
            ]
            self._replacements[id(value)] = copy.copy(value) if unread else value
            _change(self._replacements[id(value)], {}, unread)
        return self._replacements[id(value)]

    def _check_drawn(self, drawn: Mapping[Place, Any]) -> None:
        """With the script's labels and features of its own draw, a trial would learn nothing."""
        differing = [place for place in drawn if any(self.changes[place])]
        for place, value in drawn.items() if differing else ():
            pieces = (each for each in parts_of(value).values() if not is_of_one_process(each))
            if failure := next(filter(None, map(self._failure, pieces)), None):
                raise ConfigError(
                    f"{'.'.join(differing[0])} comes out differently each time that its module is imported, "
                    "so trials' scores would not compare. They cannot all get one draw, since "
                    f"{'.'.join(place)} cannot be pickled: {failure}. Give the draw a seed."
                )

    def _drop_unsendable(self) -> None:
        """Locks, pools, loggers and what trials make for themselves stay as their modules make them."""
        left: set[tuple[str, str]] = set()
        for (module, path), (changed, _) in self.changes.items():
            for (kind, key), value in list(changed.items()):
                if (failure := self._failure(value) or _circular((module, path), value)) is None:
                    continue
                made = self._evidence.made_with(key if kind == "attribute" else path.rpartition(".")[2])
                if not made and not is_of_one_process(value):
                    within = {"item": f"[{key!r}]", "attribute": f".{key}"}.get(kind, "")
                    raise ConfigError(
                        f"The script has set {module}.{path}{within}, which trials read, but it cannot be "
                        f"sent to their processes: {failure}. Set it inside the trainable instead, "
                        'or run with executor="inline".'
                    )
                for part in [(kind, key), *(("attribute", name) for name in made)]:
                    changed.pop(part, None)
                left |= {(module, name) for name in made if kind == "object"}
        self.changes = {
            (module, path): change
            for (module, path), change in self.changes.items()
            if any(change) and (module, path.rpartition(".")[2]) not in left
        }

    def _failure(self, value: Any) -> str | None:
        try:
            pack(value, share_memory=True, stand_in=self.find)
        except Exception as error:
            return str(error) or type(error).__name__
        return None

    def stand_in(self, function: types.FunctionType, name: str, value: Any) -> Any:
        """What to pickle for a variable of a function."""
        place = self._place_of(function, name, value)
        return Call(getattr, (sys.modules[place[0]], place[1])) if place and place in self._named else value

    def with_changes(self, trainable: Any) -> Any:
        """What to pickle for the trainable, so that loading it makes the script's changes."""
        changes = [(sys.modules[module], name, change) for (module, name), change in self.changes.items()]
        return Call(_catch_up, (trainable, changes))

    def _place_of(self, function: types.FunctionType, name: str, value: Any) -> Place | None:
        if _is_sent_by_name(value):
            return None
        is_plain = type(value) in SCALARS or (type(value) is tuple and not value)
        for each in self._imports_around(function.__code__.co_filename):
            module = each.absolute(function.__globals__.get("__package__") or "")
            attribute = name if each.name == "*" else ".".join(each.access)
            if each.name in (name, "*") and namespace_of(module).get(attribute, self) is value:
                is_constant = is_plain or isinstance(value, types.MethodType)
                is_own = module in self._own_modules
                return (module, attribute) if is_own or (is_installed(module) and not is_constant) else None
        # Equal numbers and words are often one object, so only a statement can tell where they are from.
        for place in () if is_plain else self._own_objects.get(id(value), ()):
            if namespace_of(place[0]) is not function.__globals__:
                return place
        return None


def _imports_around(file: str) -> list[Import]:
    """A notebook has its imports in other cells, which only `linecache` knows."""
    names = (
        [file]
        if os.path.exists(file)
        else [name for name in list(linecache.cache) if not os.path.exists(name)]
    )
    return [each for name in names for each in imports_in_text("".join(linecache.getlines(name)))]


def _circular(place: Place, value: Any) -> str | None:
    """Pickle would send a function as the name of this very place, where a trial has the original."""
    if isinstance(value, types.FunctionType) and (value.__module__, value.__qualname__) == place:
        return "it has the name of the module's own function, but is wrapped or has other defaults"
    return None


def _needed(parts: set[Part], ways: _Ways) -> set[Part]:
    """All of them, unless trials read only some, by their names."""
    steps = [way[0] if way else None for way in ways]
    read = {("item", step[0]) if isinstance(step, tuple) else ("attribute", step) for step in steps}
    return read if read <= parts else parts


def _is_sent_by_name(value: Any) -> bool:
    kind = type(value)
    if issubclass(kind, types.FunctionType):
        return "<" not in value.__qualname__
    is_library_name = kind.__module__ in ("logging", "typing") or kind.__name__ in ("ufunc", "dtype")
    is_wrapped_function = callable(value) and hasattr(value, "__wrapped__")
    is_definition = issubclass(kind, types.ModuleType | type | types.BuiltinFunctionType)
    return is_definition or is_library_name or is_wrapped_function
