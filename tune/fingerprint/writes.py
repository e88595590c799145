"""Tells from the source which variables of the user's modules the script may have set, or chance has made.

It errs towards yes, which only costs a second import: `shipping/imported.py` finds what really differs.
"""

from __future__ import annotations

import ast
import functools
import re
import sys
import types
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from tune.fingerprint.effects import (
    GENERATORS,
    UNCHANGING,
    Effects,
    attributes_in,
    draws,
    node_of,
    rebound_globals,
    tested_and_set,
)
from tune.fingerprint.imports import is_main_guard
from tune.fingerprint.objects import CODE, MISSING, is_descriptor
from tune.fingerprint.source import cells, own_frames, source_at
from tune.fingerprint.syntax import DEFINITIONS, Uses, callee
from tune.shipping.import_graph import imported_files
from tune.shipping.introspection import contents_of
from tune.shipping.libraries import Place, is_own, namespace_of, own_modules, source_file, value_at


class ScriptWrites:
    """The script is all of the user's code that has run here, but that a trial does not run by importing."""

    def __init__(self, trainable: Any, in_trials: Mapping[types.CodeType, str], read: Collection[Place]):
        """`in_trials` has the module of each function that trials reach, and `read` their variables."""
        self._trainable = trainable
        self._in_trials = in_trials
        self._modules = {*in_trials.values(), *(module for module, _ in read)}

    def may_have_set(self, place: Place) -> bool:
        """Whether the variable, or what it holds, may be other than an import leaves it."""
        is_suspect = self._is_written(place) or place in self._derived or self.is_drawn(place)
        return is_suspect and not _is_as_written(place)

    def is_drawn(self, place: Place) -> bool:
        """Whether it is data that its module may make by chance, such as an unseeded split.

        A generator and a random name are not: each trial wants its own.
        """
        kind = type(value_at(place, None))
        is_data = kind.__name__ not in ("Generator", *GENERATORS) and not issubclass(
            kind, (str, PurePath, *CODE)
        )
        return is_data and place in self._drawn

    def may_have_rebound(self, place: Place) -> bool:
        """Whether it may hold another object altogether."""
        return place[1].rpartition(".")[2] in self._script.rebound

    def is_settled(self, place: Place) -> bool:
        """Whether an import is sure to give the same."""
        return is_own(place[0]) and _is_as_written(place) and not self.may_have_rebound(place)

    def made_with(self, name: str) -> set[str]:
        """If trials make this global or attribute for themselves: it, and the flags that they set with it."""
        found: set[str] = set()
        for node in filter(None, (node_of(code) for code in self._in_trials if code.co_name != "__init__")):
            uses = Uses(node)
            flags = tested_and_set(node)
            if name in flags | rebound_globals(uses) | attributes_in(uses.stored):
                found |= {name, *flags}
        return found

    def _is_written(self, place: Place) -> bool:
        value = value_at(place, None)
        owner, _, name = place[1].rpartition(".")
        if name in self._script.rebound or name in self._script.written:
            return True
        if issubclass(type(value), CODE):
            return False
        is_owner_handled = owner and id(value_at((place[0], owner), None)) in self._script.handled
        if is_owner_handled and "setattr" in map(callee, self._script.calls):
            return True
        is_changed = id(value) in self._script.handled and not issubclass(type(value), UNCHANGING)
        return id(sys.modules[place[0]]) in self._script.handled or (is_changed and not is_descriptor(value))

    @functools.cached_property
    def _imported(self) -> Collection[str]:
        return imported_files(self._modules)

    @functools.cached_property
    def _script(self) -> Effects:
        script = Effects(set(filter(None, map(node_of, self._in_trials))), self._trainable)
        for main in filter(
            None, [*cells(), source_at(source_file("__main__")) if is_own("__main__") else None]
        ):
            script.add(script.uses_of(main.tree), namespace_of("__main__"))
        for frame in own_frames():
            if source := source_at(frame.f_code.co_filename):
                uses = script.uses_of(source.function_at(frame.f_code) or source.tree)
            else:  # As at a prompt, where anything may have been done.
                uses = Uses(*(ast.Name(name, ast.Load()) for name in frame.f_globals))
            script.add(uses, frame.f_globals)
        for module in _able_to_reach(self._modules):
            if module not in self._imported and (source := source_at(source_file(module))):
                script.add_import(source.tree, namespace_of(module))
        return script

    @functools.cached_property
    def _derived(self) -> set[Place]:
        """What modules have computed, as they were imported, from something that may have been set."""

        def is_set(place: Place) -> bool:
            return self._is_written(place) and not _is_as_written(place)

        places = ((module, name) for module in self._imported for name in list(namespace_of(module)))
        is_any_set = any(is_set(place) for place in places if not place[1].startswith("__"))
        return self._made_by(lambda effects: any(map(is_set, effects.read))) if is_any_set else set()

    @functools.cached_property
    def _drawn(self) -> set[Place]:
        words = r"rand|shuffle|sample|_split|make_|default_rng"
        may_draw = any(re.search(words, _text_of(module)) for module in self._imported)
        return self._made_by(lambda effects: any(map(draws, effects.calls))) if may_draw else set()

    def _made_by(self, is_origin: Callable[[Effects], bool]) -> set[Place]:
        """The variables that such statements make on import, and all that are made from those."""
        found: set[Place] = set()
        for effects, made in self._statements:
            if is_origin(effects) or not found.isdisjoint(effects.read):
                found |= made
        return found

    @functools.cached_property
    def _statements(self) -> list[tuple[Effects, set[Place]]]:
        """Those that a trial's imports run, in their order."""
        return [
            _imported_statement(statement, module)
            for module in list(sys.modules)
            if module in self._imported and (source := source_at(source_file(module)))
            for statement in source.tree.body
            if not is_main_guard(statement)
        ]


def _imported_statement(statement: ast.stmt, module: str) -> tuple[Effects, set[Place]]:
    """What it does, and the variables that it makes."""
    effects = Effects()
    uses = effects.add_import(statement, namespace_of(module))
    names = uses.written | {each.name for each in uses.imports}
    if isinstance(statement, DEFINITIONS):
        methods = {getattr(each, "name", "") for each in statement.body}
        names = {statement.name, *(f"{statement.name}.{each}" for each in names | methods)}
    made = {(module, name) for name in names | effects.rebound}
    if isinstance(statement, ast.Expr):  # Such as `shuffle(ROWS)`.
        made |= {place for place in effects.read if id(value_at(place, None)) in effects.handled}
    return effects, made


def _text_of(module: str) -> str:
    return (contents_of(source_file(module) or "") or b"").decode(errors="replace")


def _able_to_reach(modules: Collection[str]) -> list[str]:
    """Those of the user's whose package imports one of these. Parsing all of them would slow the start."""
    tops = {module.partition(".")[0] for module in modules} - {"__main__"}
    others = {module: module.partition(".")[0] for module in own_modules()}
    for module, top in others.items():
        lines = () if top in tops else _text_of(module).splitlines()
        if any(tops.intersection(re.findall(r"\w+", line)) for line in lines if "import " in line):
            tops.add(top)
    return [module for module, top in others.items() if top in tops]


def _is_as_written(place: Place) -> bool:
    """Whether the variable holds just what its module spells out for it."""
    source = source_at(source_file(place[0]))
    value = value_at(place, MISSING)
    with suppress(Exception):  # The script may have put an array in it.
        return any(
            type(value) is type(literal) and value == literal and repr(value) == repr(literal)
            for literal in (source.literal(place[1]) if source else ())
        )
    return False
