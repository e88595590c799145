"""Tells from the source which variables of the user's modules the script may have set, or chance has made.

It errs towards yes, which only costs a second import: `worker/imported.py` finds what really differs.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
import re
import sys
import traceback
import types
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from tune.fingerprint.imports import is_main_guard
from tune.fingerprint.source import Source, body_of, cells, is_own, source_at
from tune.fingerprint.syntax import DEFINITIONS, Access, Uses, steps_of, uses_in
from tune.fingerprint.values import MISSING, step_into
from tune.worker.import_graph import imported_files
from tune.worker.libraries import Place, namespace_of, own_modules, source_file, value_at
from tune.worker.sources import contents_of

_UNCHANGING = (type(None), int, float, complex, str, bytes, range, frozenset, PurePath)
_CODE = (type, types.FunctionType, types.ModuleType)
_ONLY_LOOK = frozenset(
    {
        "print",
        "len",
        "shape",
        "dtype",
        "size",
        "columns",
        "head",
        "describe",
        "sum",
        "mean",
        "std",
        "min",
        "max",
    }
)
_GENERATORS = ("default_rng", "RandomState", "Random")
_DRAWS = re.compile(
    r"rand(n|int|perm)?|shuffle|sample|(train_test|random)_split|make_(classification|regression)"
)
_CALLED_UNNAMED = (
    "__init__",
    "__post_init__",
    "__init_subclass__",
    "__call__",
    "__enter__",
    "__setattr__",
    "__setitem__",
)
_BY_TEXT = frozenset({"globals", "exec", "modules"})


def places_on(value: Any, access: Access) -> Iterator[tuple[Place, Access]]:
    """The variables of the user's modules and classes on this way from a value, each with the way on."""
    for index, step in enumerate(access):
        if isinstance(step, str) and (place := place_in(value, step)):
            yield place, access[index + 1 :]
        if (value := step_into(value, step)) is MISSING:
            return


def place_in(owner: Any, name: str) -> Place | None:
    """None unless the owner is a module of the user's, or a class in one, that has this variable."""
    if issubclass(type(owner), types.ModuleType):
        place = owner.__name__, name
    elif issubclass(type(owner), type):
        place = owner.__module__, f"{owner.__qualname__}.{name}"
    else:
        return None
    is_theirs = place[0] != "__main__" and is_own(place[0]) and source_file(place[0])
    return place if is_theirs and name[:2] != "__" and value_at(place, MISSING) is not MISSING else None


class _Run:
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
        self.sets_by_text = self.draws = False
        self._in_trials, self._trainable = in_trials, trainable
        self._seen: set[int] = set()
        self._pending: list[tuple[types.CodeType, dict[str, Any]]] = []
        self._named = set(_CALLED_UNNAMED)
        self._methods: defaultdict[str, list[Any]] = defaultdict(list)
        """Those of the classes that it has met. They run only if something names them."""

    def take(self, uses: Uses, namespace: dict[str, Any]) -> None:
        """Adds some code, which has these globals."""
        self._take(uses, namespace)
        while self._pending:
            code, namespace = self._pending.pop()
            if not is_own(namespace.get("__name__")):
                continue
            if (node := _node_of(code)) is None:
                self._take(body_of(code, is_imported_anew=False).uses, namespace)
            elif node not in self._in_trials or not _fills_cache(code, node):
                self._take(self._uses(*ast.iter_child_nodes(node)), namespace)

    def take_source(self, tree: ast.AST, namespace: dict[str, Any]) -> None:
        """Adds a script, or one of its functions."""
        self.take(self._uses(tree), namespace)

    def take_import(self, tree: ast.AST, namespace: dict[str, Any]) -> Uses:
        """Adds a module or one of its statements, less the bodies of its functions."""
        pending, bodies = [tree], set()
        while pending:
            if isinstance(scope := pending.pop(), ast.FunctionDef | ast.AsyncFunctionDef):
                bodies.update(scope.body)
            else:
                pending += (each for each in ast.iter_child_nodes(scope) if not isinstance(each, ast.expr))
        uses = self._uses(tree, without=bodies)
        if isinstance(tree, ast.ImportFrom):
            uses.read.update({each.name: {()} for each in uses.imports})
        is_decorated = getattr(tree, "decorator_list", None)
        # A statement that only names a function does not run it.
        (self.take if uses.called or is_decorated or isinstance(tree, ast.Module) else self._take)(
            uses, namespace
        )
        return uses

    def _uses(self, *trees: ast.AST, without: Collection[ast.AST] = ()) -> Uses:
        nodes = [node for tree in trees for node in _walk(tree, without)]
        self.draws |= any(map(_draws, nodes))
        # On import, a length or a text may be kept.
        shown = [each for node in nodes for each in _shown_by(node)] if self._trainable is not None else []
        return uses_in(*trees, without={*self._in_trials, *shown, *without})

    def _take(self, uses: Uses, namespace: dict[str, Any]) -> None:
        self.rebound |= _rebound_globals(uses)
        module = sys.modules.get(namespace.get("__name__") or "")
        self.written |= uses.written_attributes
        self.sets_by_text |= "setattr" in uses.called
        if _BY_TEXT & {*uses.read, *(step for access in uses.read.get("sys", ()) for step in access)}:
            self.handled.add(id(module))
        names = {*uses.read, *uses.stored}
        roots: list[tuple[str, Any, Access]] = [(name, namespace.get(name), ()) for name in names]
        self.read.update(filter(None, (place_in(module, name) for name in uses.read)))
        for each in uses.imports:
            with suppress(ImportError):
                name = importlib.util.resolve_name(each.module, namespace.get("__package__"))
                roots.append((each.name, sys.modules.get(name), each.access))
        for name, root, start in roots:
            for access in uses.read.get(name, ()):
                self.read.update(place for place, _ in places_on(root, start + access))
                *way, last = _way(root, start + access)
                if not isinstance(last, _UNCHANGING) and (
                    callable(last) or _ONLY_LOOK.isdisjoint(access[-1:])
                ):
                    self._handle(*way, last)
                    self.handled.add(id(last))
                    if last is not self._trainable or (name, *access)[-1] in uses.called:
                        self._enter(last)
            for access in uses.stored.get(name, ()):
                self._handle(*_way(root, start + access[:-1]))
                if "__dict__" in access:
                    self.handled.add(id(_way(root, start + access)[-1]))
                if access and name != "self" and isinstance(access[-1], str):
                    self.rebound.add(access[-1])
        self._named |= uses.called | _attributes(uses.read)
        while due := [name for name in self._methods if name in self._named]:
            for method in self._methods.pop(due[0]):
                self._enter(method)

    def _handle(self, *values: Any) -> None:
        self.handled.update(id(each) for each in values if not issubclass(type(each), types.ModuleType))

    def _enter(self, value: Any) -> None:
        """Takes in the code that a value is or holds."""
        kind = type(value)
        if id(value) in self._seen or issubclass(kind, (*_UNCHANGING, types.ModuleType)):
            return
        self._seen.add(id(value))
        held: list[Any] = [step_into(value, "__wrapped__")]
        if kind is types.FunctionType:
            self._pending.append((value.__code__, value.__globals__))
            held += [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        elif kind in (types.MethodType, classmethod, staticmethod):
            held += value.__func__, getattr(value, "__self__", None)
        elif kind is dict and len(value) < 100:
            held += filter(callable, value.values())
        else:
            for base in (value if issubclass(kind, type) else kind).__mro__:
                for name, member in vars(base).items() if is_own(base.__module__) else ():
                    self._methods[name] += [member] if _is_method(member) else []
        for each in held:
            self._handle(each)
            self._enter(each)


def _walk(tree: ast.AST, without: Collection[ast.AST]) -> Iterator[ast.AST]:
    pending = [tree]
    while pending:
        if (node := pending.pop()) not in without:
            yield node
            pending += ast.iter_child_nodes(node)


def _draws(node: ast.AST) -> bool:
    """Whether this is a call that gives something else each time, as far as names tell."""
    if not isinstance(node, ast.Call):
        return False
    base, steps = steps_of(node.func)
    *owners, name = getattr(base, "id", ""), *map(str, steps)
    given = {each.arg for each in node.keywords if getattr(each.value, "value", True) is not None}
    if given & {"random_state", "seed", "generator"} or name == "seed":
        return False
    return not node.args if name in _GENERATORS else "random" in owners or bool(_DRAWS.fullmatch(name))


def _shown_by(node: ast.AST) -> list[ast.expr]:
    """The variables that are only printed or measured here."""
    match node:
        case ast.Call(ast.Name(name), arguments) if name in _ONLY_LOOK:
            return [each for each in arguments if isinstance(steps_of(each)[0], ast.Name)]
        case ast.FormattedValue(value) if isinstance(steps_of(value)[0], ast.Name):
            return [value]
    return []


def _way(value: Any, access: Access) -> list[Any]:
    way = [value]
    for step in access:
        if (value := step_into(value, step)) is MISSING:
            break
        way.append(value)
    return way


def _node_of(code: types.CodeType) -> ast.AST | None:
    return source.function_at(code) if (source := source_at(code.co_filename)) else None


def _rebound_globals(uses: Uses) -> set[str]:
    return {name for name in uses.declared_global if () in uses.stored.get(name, ())}


def _fills_cache(code: types.CodeType, node: ast.AST) -> bool:
    """Whether it makes a global only if that is missing, and would make the same for any caller."""
    if code.co_argcount and _rebound_globals(uses_in(node)):
        return False
    return not _tested_and_set(node).isdisjoint(body_of(code, is_imported_anew=False).globals)


def _tested_and_set(node: ast.AST) -> set[str]:
    """The names and attributes that a function sets, and tests for in an `if` or a `try`."""
    tests: list[ast.AST] = [each.test for each in ast.walk(node) if isinstance(each, ast.If)]
    tests += (each.body[0] for each in ast.walk(node) if isinstance(each, ast.Try) and each.handlers)
    uses, tested = uses_in(node), uses_in(*tests)
    written = uses.written | uses.written_attributes | _attributes(uses.stored)
    return written & {*tested.read, *_attributes(tested.read)}


def _attributes(accesses: Mapping[str, set[Access]]) -> set[str]:
    return {each[-1] for some in accesses.values() for each in some if each and isinstance(each[-1], str)}


def _source_of(module: str) -> Source | None:
    return source_at(source_file(module) or "")


def _able_to_reach(modules: Collection[str]) -> list[str]:
    """Those of the user's whose package imports one of these. Parsing all of them would slow the start."""
    tops, others = {module.partition(".")[0] for module in modules} - {"__main__"}, own_modules()
    for module in others:
        if (top := module.partition(".")[0]) not in tops:
            lines = (contents_of(source_file(module) or "") or b"").decode(errors="replace").splitlines()
            if any(tops.intersection(re.findall(r"\w+", line)) for line in lines if "import " in line):
                tops.add(top)
    return [module for module in others if module.partition(".")[0] in tops]


class ScriptWrites:
    """The script is all of the user's code that has run here, but that a trial does not run by importing."""

    def __init__(self, trainable: Any, in_trials: Mapping[types.CodeType, str], read: Collection[Place]):
        """`in_trials` has the module of each function that trials reach, and `read` their variables."""
        self._trainable, self._in_trials = trainable, in_trials
        self._modules = {*in_trials.values(), *(module for module, _ in read)}

    def may_have_set(self, place: Place) -> bool:
        """Whether the variable, or what it holds, may be other than an import leaves it."""
        is_suspect = self._is_written(place) or place in self._derived or self.is_drawn(place)
        return is_suspect and not _is_as_written(place)

    def is_drawn(self, place: Place) -> bool:
        """Whether it is data that its module may make by chance, such as an unseeded split.

        A generator and a random name are not: each trial wants its own.
        """
        if place not in self._drawn:
            return False
        value = value_at(place, None)
        is_generator = type(value).__name__ in ("Generator", *_GENERATORS)
        return not is_generator and not issubclass(type(value), (str, PurePath, *_CODE))

    def may_have_rebound(self, place: Place) -> bool:
        """Whether it may hold another object altogether."""
        return place[1].rpartition(".")[2] in self._script.rebound

    def is_settled(self, place: Place) -> bool:
        """Whether an import is sure to give the same."""
        return is_own(place[0]) and _is_as_written(place) and not self.may_have_rebound(place)

    def made_with(self, name: str) -> set[str]:
        """If trials make this global or attribute for themselves: it, and the flags that they set with it."""
        found: set[str] = set()
        for code in self._in_trials:
            if code.co_name != "__init__" and (node := _node_of(code)):
                uses, flags = uses_in(node), _tested_and_set(node)
                if name in flags | _rebound_globals(uses) | _attributes(uses.stored):
                    found |= {name, *flags}
        return found

    def _is_written(self, place: Place) -> bool:
        script, value = self._script, value_at(place, None)
        owner, _, name = place[1].rpartition(".")
        if name in script.rebound or name in script.written:
            return True
        if issubclass(type(value), _CODE):
            return False
        if owner and script.sets_by_text and id(value_at((place[0], owner), None)) in script.handled:
            return True
        is_changed = id(value) in script.handled and not issubclass(type(value), _UNCHANGING)
        return id(sys.modules[place[0]]) in script.handled or (is_changed and not _is_method(value))

    @functools.cached_property
    def _imported(self) -> Collection[str]:
        return imported_files(self._modules)

    @functools.cached_property
    def _script(self) -> _Run:
        run = _Run(set(filter(None, map(_node_of, self._in_trials))), self._trainable)
        for script in filter(None, [*cells(), _source_of("__main__") if is_own("__main__") else None]):
            run.take_source(script.tree, namespace_of("__main__"))
        for frame, _ in traceback.walk_stack(None):
            code, namespace = frame.f_code, frame.f_globals
            if not is_own(namespace.get("__name__")):
                continue
            if source := source_at(code.co_filename):
                run.take_source(source.function_at(code) or source.tree, namespace)
            else:  # As at a prompt, where anything may have been done.
                uses = Uses()
                uses.read.update({name: {()} for name in namespace})
                run.take(uses, namespace)
        for module in _able_to_reach(self._modules):
            if module not in self._imported and (source := _source_of(module)):
                run.take_import(source.tree, namespace_of(module))
        return run

    @functools.cached_property
    def _derived(self) -> set[Place]:
        """What modules have computed, as they were imported, from something that may have been set."""

        def is_set(place: Place) -> bool:
            return self._is_written(place) and not _is_as_written(place)

        places = ((module, name) for module in self._imported for name in list(namespace_of(module)))
        if not any(is_set(place) for place in places if not place[1].startswith("__")):
            return set()
        return self._made_by(lambda run: any(map(is_set, run.read)))

    @functools.cached_property
    def _drawn(self) -> set[Place]:
        texts = (contents_of(source_file(module) or "") or b"" for module in self._imported)
        if not any(re.search(rb"rand|shuffle|sample|_split|make_|default_rng", text) for text in texts):
            return set()
        return self._made_by(lambda run: run.draws)

    def _made_by(self, is_origin: Callable[[_Run], bool]) -> set[Place]:
        """The variables that such statements make on import, and all that are made from those."""
        found: set[Place] = set()
        for run, made in self._statements:
            if is_origin(run) or not found.isdisjoint(run.read):
                found |= made
        return found

    @functools.cached_property
    def _statements(self) -> list[tuple[_Run, set[Place]]]:
        """Those that a trial's imports run, in their order, each with the variables that it makes."""
        found = []
        for module in filter(self._imported.__contains__, own_modules()):
            for statement in source.tree.body if (source := _source_of(module)) else ():
                if is_main_guard(statement):
                    continue
                uses = (run := _Run()).take_import(statement, namespace_of(module))
                names = uses.written | {each.name for each in uses.imports}
                if isinstance(statement, DEFINITIONS):
                    methods = {getattr(each, "name", "") for each in statement.body}
                    names = {statement.name, *(f"{statement.name}.{each}" for each in names | methods)}
                made = {(module, name) for name in names | run.rebound}
                if isinstance(statement, ast.Expr):  # Such as `shuffle(ROWS)`.
                    made |= {place for place in run.read if id(value_at(place, None)) in run.handled}
                found.append((run, made))
        return found


def _is_method(value: Any) -> bool:
    return hasattr(type(value), "__get__")


def _is_as_written(place: Place) -> bool:
    """Whether the variable holds just what its module spells out for it."""
    for literal in source.literal(place[1]) if (source := _source_of(place[0])) else ():
        value = value_at(place, MISSING)
        with suppress(Exception):  # The script may have put an array in it.
            return type(value) is type(literal) and value == literal and repr(value) == repr(literal)
    return False
