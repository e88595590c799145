"""Tells from the source what some code has done to live objects, as far as names tell."""

from __future__ import annotations

import ast
import re
import sys
import types
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePath
from typing import Any

from tune.fingerprint.objects import is_descriptor, is_own_function, place_in, places_on, step_into, values_on
from tune.fingerprint.source import body_of, source_at
from tune.fingerprint.syntax import Access, Uses, steps_of
from tune.shipping.introspection import closure_of, statements_in, walk
from tune.shipping.libraries import Place, is_own

UNCHANGING = (type(None), int, float, complex, str, bytes, range, frozenset, PurePath)
GENERATORS = ("default_rng", "RandomState", "Random")

_ONLY_LOOKS = re.compile(r"print|len|shape|dtype|size|columns|head|describe|sum|mean|std|min|max")
_DRAWS = re.compile(
    r"rand(n|int|perm)?|shuffle|sample|(train_test|random)_split|make_(classification|regression)"
)
_CALLED_UNNAMED = ("init", "post_init", "init_subclass", "call", "enter", "setattr", "setitem")
_BY_TEXT = frozenset({"globals", "exec", "modules"})


class Effects:
    """What some code does, with all of the user's functions that it leads to."""

    def __init__(self, in_trials: Collection[ast.AST] = (), trainable: Any = None) -> None:
        """To define one of the functions `in_trials` is not to run it, nor is to pass the `trainable`."""
        self.read: set[Place] = set()
        self.handled: set[int] = set()
        """The ids of the objects that it changes, passes on or calls a method of."""
        self.written: set[str] = set()
        """The attributes, of anything, that it sets or changes in place."""
        self.rebound: set[str] = set()
        """The attributes and globals that it assigns to."""
        self.calls: list[ast.Call] = []
        self._in_trials = in_trials
        self._trainable = trainable
        self._seen: set[int] = set()
        self._pending: list[types.FunctionType] = []
        self._named = {f"__{name}__" for name in _CALLED_UNNAMED}
        self._methods: defaultdict[str, list[Any]] = defaultdict(list)
        """Those of the classes that it has met. They run only if something names them."""

    def add(self, uses: Uses, namespace: dict[str, Any]) -> None:
        """Adds some code, which has these globals, and the functions that it leads to."""
        self._note(uses, namespace)
        while self._pending:
            function = self._pending.pop()
            if (node := node_of(function.__code__)) is None:
                self._note(body_of(function.__code__).uses, function.__globals__)
            elif node not in self._in_trials or not _fills_cache(function.__code__, node):
                self._note(self.uses_of(*ast.iter_child_nodes(node)), function.__globals__)

    def add_import(self, tree: ast.AST, namespace: dict[str, Any]) -> Uses:
        """Adds a module or one of its statements, less the bodies of its functions."""
        functions = (
            node for node in statements_in(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        )
        uses = self.uses_of(tree, without={statement for node in functions for statement in node.body})
        if isinstance(tree, ast.ImportFrom):
            uses.read.update({each.name: {()} for each in uses.imports})
        if uses.calls or getattr(tree, "decorator_list", None) or isinstance(tree, ast.Module):
            self.add(uses, namespace)
        else:  # A statement that only names a function does not run it.
            self._note(uses, namespace)
        return uses

    def uses_of(self, *trees: ast.AST, without: Collection[ast.AST] = ()) -> Uses:
        """Without what only trials run, and what the script only prints."""
        # On import, a length or a text may be kept, so without a trainable nothing is only printed.
        nodes = walk(trees, without.__contains__) if self._trainable is not None else ()
        shown = (each for node in nodes for each in _shown_by(node) if steps_of(each)[0])
        return Uses(*trees, without={*self._in_trials, *shown, *without})

    def _note(self, uses: Uses, namespace: dict[str, Any]) -> None:
        module = sys.modules.get(namespace.get("__name__") or "")
        self.rebound |= rebound_globals(uses)
        self.written |= uses.written_attributes
        self.calls += uses.calls
        self.read.update(filter(None, (place_in(module, name) for name in uses.read)))
        if _BY_TEXT & {*uses.read, *(step for access in uses.read.get("sys", ()) for step in access)}:
            self.handled.add(id(module))
        called = uses.called
        for name, root, start in _roots(uses, namespace):
            for access in uses.read.get(name, ()):
                self._note_read(root, start + access, access[-1:], is_called=(name, *access)[-1] in called)
            for access in uses.stored.get(name, ()):
                self._handle(*values_on(root, start + access[:-1]))
                if "__dict__" in access:
                    self.handled.add(id(values_on(root, start + access)[-1]))
                if access and name != "self" and isinstance(access[-1], str):
                    self.rebound.add(access[-1])
        self._named |= called | attributes_in(uses.read)
        while due := self._methods.keys() & self._named:
            for method in self._methods.pop(min(due)):
                self._enter(method)

    def _note_read(self, root: Any, access: Access, ending: Access, *, is_called: bool) -> None:
        self.read.update(place for place, _ in places_on(root, access))
        *owners, last = values_on(root, access)
        only_looks = not callable(last) and any(_ONLY_LOOKS.fullmatch(str(step)) for step in ending)
        if not isinstance(last, UNCHANGING) and not only_looks:
            self._handle(*owners)
            self.handled.add(id(last))
            if last is not self._trainable or is_called:
                self._enter(last)

    def _handle(self, *values: Any) -> None:
        self.handled.update(id(each) for each in values if not issubclass(type(each), types.ModuleType))

    def _enter(self, value: Any) -> None:
        """Takes in the code that a value is or holds."""
        kind = type(value)
        if id(value) in self._seen or issubclass(kind, (*UNCHANGING, types.ModuleType)):
            return
        self._seen.add(id(value))
        held: list[Any] = [step_into(value, "__wrapped__")]
        if kind is types.FunctionType:
            self._pending += [value] if is_own_function(value) else []
            held += closure_of(value).values()
        elif kind in (types.MethodType, classmethod, staticmethod):
            held += value.__func__, getattr(value, "__self__", None)
        elif kind is dict and len(value) < 100:
            held += filter(callable, value.values())
        else:
            for base in (value if issubclass(kind, type) else kind).__mro__:
                for name, member in vars(base).items() if is_own(base.__module__) else ():
                    self._methods[name] += [member] if is_descriptor(member) else []
        for each in held:
            self._handle(each)
            self._enter(each)


def _roots(uses: Uses, namespace: dict[str, Any]) -> Iterator[tuple[str, Any, Access]]:
    """Each name, with what it may stand for: a global, or what some steps find in an imported module."""
    yield from ((name, namespace.get(name), ()) for name in {*uses.read, *uses.stored})
    for each in uses.imports:
        yield each.name, sys.modules.get(each.absolute(namespace.get("__package__") or "")), each.access


def draws(call: ast.Call) -> bool:
    """Whether it gives something else each time."""
    variable, steps = steps_of(call.func)
    *owners, name = map(str, (variable, *steps))
    given = {each.arg for each in call.keywords if getattr(each.value, "value", True) is not None}
    if given & {"random_state", "seed", "generator"} or name == "seed":
        return False
    return not call.args if name in GENERATORS else "random" in owners or bool(_DRAWS.fullmatch(name))


def _shown_by(node: ast.AST) -> list[ast.expr]:
    """What is only printed or measured here."""
    match node:
        case ast.Call(ast.Name(name), arguments) if _ONLY_LOOKS.fullmatch(name):
            return arguments
        case ast.FormattedValue(value):
            return [value]
    return []


def node_of(code: types.CodeType) -> ast.AST | None:
    """The function's syntax, if its source is at hand."""
    return source.function_at(code) if (source := source_at(code.co_filename)) else None


def rebound_globals(uses: Uses) -> set[str]:
    """The names that are declared `global` and assigned to."""
    return {name for name in uses.declared_global if () in uses.stored.get(name, ())}


def _fills_cache(code: types.CodeType, node: ast.AST) -> bool:
    """Whether it makes a global only if that is missing, and would make the same for any caller."""
    depends_on_caller = code.co_argcount and rebound_globals(Uses(node))
    return not depends_on_caller and not tested_and_set(node).isdisjoint(body_of(code).globals)


def tested_and_set(node: ast.AST) -> set[str]:
    """The names and attributes that a function sets, and tests for in an `if` or a `try`."""
    tested = Uses(
        *(each.test for each in ast.walk(node) if isinstance(each, ast.If)),
        *(each.body[0] for each in ast.walk(node) if isinstance(each, ast.Try) and each.handlers),
    )
    uses = Uses(node)
    written = uses.written | uses.written_attributes | attributes_in(uses.stored)
    return written & {*tested.read, *attributes_in(tested.read)}


def attributes_in(accesses: Mapping[str, set[Access]]) -> set[str]:
    """The attributes that these end in."""
    return {each[-1] for some in accesses.values() for each in some if each and isinstance(each[-1], str)}
