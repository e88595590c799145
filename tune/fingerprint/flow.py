"""Follows a value through the code that trials run, to find what is read of it.

A record, such as argparse's `args`, is followed into the user's functions and onto `self`. Where it goes
out of sight, as into a library, all of it is read.
"""

from __future__ import annotations

import ast
import functools
import re
import types
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from tune.fingerprint.incidental import Incidental, is_clock
from tune.fingerprint.source import Body, Source, body_of, is_own
from tune.fingerprint.syntax import Access, callee, imports_in, shortest
from tune.fingerprint.values import MISSING, inherited, is_record, step_into

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_LOGS = re.compile(r"(?i).*log(ger|ging)?\.(debug|info|warning|error|exception)")
_FORMATTERS = frozenset({"abs", "float", "format", "int", "len", "repr", "round", "str", "vars", "asdict"})
_TRANSPARENT = (ast.BinOp, ast.JoinedStr, ast.FormattedValue, ast.Tuple, ast.Attribute, ast.Subscript)
_READ_ALL_LOCALS = frozenset({"locals", "eval", "save_hyperparameters"})


class _Scope:
    """A function with all that is in it, or one of a module's statements."""

    def __init__(self, node: ast.AST, source: Source) -> None:
        self.node, self.source = node, source
        given = node.args.posonlyargs + node.args.args if isinstance(node, _FUNCTIONS) else []
        self.positional = [each.arg for each in given]
        self.parents = {child: each for each in ast.walk(node) for child in ast.iter_child_nodes(each)}
        self.names: defaultdict[str, list[ast.AST]] = defaultdict(list)
        self.attributes: defaultdict[str, list[ast.AST]] = defaultdict(list)
        self.bound: set[str] = set()
        self.shared: set[str] = set()
        self.texts: set[object] = set()
        body = node.body if isinstance(node, _FUNCTIONS) else node
        inside = {each for top in (body if isinstance(body, list) else [body]) for each in ast.walk(top)}
        for each, parent in self.parents.items():
            is_read = isinstance(getattr(each, "ctx", None), ast.Load) or isinstance(parent, ast.AugAssign)
            match each:
                case ast.Name(name) if is_read:
                    self.names[name] += [each] * (each in inside)
                case ast.Name(name) | ast.arg(name):
                    self.bound.add(name)
                case ast.Call(ast.Name("super")) if given:
                    self.names[given[0].arg].append(each)
                case ast.Attribute(_, name) if is_read:
                    self.attributes[name].append(each)
                case ast.Global(names) | ast.Nonlocal(names):
                    self.shared.update(names)
                case ast.Constant(value):
                    self.texts.add(value)

    def local(self, name: str) -> list[_Use] | None:
        """Where a local variable is read. None if that is not all."""
        is_open = not isinstance(self.node, _FUNCTIONS) or name in self.shared
        if is_open or not _READ_ALL_LOCALS.isdisjoint({*self.names, *self.attributes}):
            return None
        return [(self, each) for each in self.names.get(name, ())]


_Use = tuple[_Scope, ast.AST]


class Flow:
    """`reached` has the functions and the top-level statements that trials run, each with its source."""

    def __init__(self, reached: Mapping[ast.AST, Source], incidental: Incidental) -> None:
        self._scope, self.incidental = functools.cache(_Scope), incidental
        self._reached: list[_Scope] = []
        for node, source in reached.items():
            members = node.body if isinstance(node, ast.ClassDef) else [node]
            self._reached += (self._scope(each, source) for each in members)
        self._sources = set(reached.values())
        self.mentioned = {
            name
            for scope in self._reached
            for name in (*scope.attributes, *scope.texts, *scope.bound)
            if isinstance(name, str)
        }
        """Every name under which this code could ask for an attribute, a key or an argument."""
        self.options = incidental.options - self.mentioned
        """The attributes that only set an option of the search, as in `num_samples=args.samples`."""

    def accesses(self, body: Body, name: str, value: Any) -> list[Access]:
        """What a function reads of the value that it knows by this name."""
        found: set[Access] = set()
        seen: set[tuple[ast.AST, int]] = set()
        pending: list[tuple[list[_Use] | None, Any, Access]] = [(self._uses(body, name), value, ())]
        while pending:
            uses, value, way = pending.pop()
            if uses is None:
                found.add(way)
            for scope, node in uses or ():
                if (node, id(value)) in seen:
                    continue
                seen.add((node, id(value)))
                key, outer = _step(scope, node)
                if key is None:
                    if not self._is_only_shown(scope, node, value):
                        is_followed = type(value) is dict or is_record(value)
                        pending.append((self._receivers(scope, node) if is_followed else None, value, way))
                elif isinstance(getattr(outer, "ctx", None), ast.Store | ast.Del):
                    found.update([(*way, key)] if isinstance(scope.parents[outer], ast.AugAssign) else [])
                elif (inner := step_into(value, key)) is not MISSING:
                    pending.append(([(scope, outer)], inner, (*way, key)))
                elif not self._is_only_shown(scope, outer, None):
                    found.add((*way, key))
                    pending += ((each, value, way) for each in self._selves(value, key))
        return shortest(found)

    def _uses(self, body: Body, name: str) -> list[_Use] | None:
        if body.place is None:
            return None
        scope = self._scope(*body.place)
        if name in scope.positional:
            return scope.local(name)
        return [(scope, each) for each in scope.names.get(name, ())]

    def _selves(self, value: Any, step: str | tuple[Any]) -> Iterator[list[_Use] | None]:
        """Where the record's methods of this name use it."""
        for member in inherited(value, step):
            if isinstance(member, types.FunctionType):
                place = body_of(member.__code__, is_imported_anew=False).place
                scope = self._scope(*place) if place else None
                yield scope.local(scope.positional[0]) if scope and scope.positional else None

    def _is_only_shown(self, scope: _Scope, node: ast.AST, value: Any) -> bool:
        """Whether it is printed or logged, or is the time from which a duration is measured."""
        match scope.parents[node]:
            case ast.BinOp(left, ast.Sub()) if is_clock(left) and id(value) in self.incidental.times:
                return True
        while True:
            parent = scope.parents.get(node)
            if isinstance(parent, ast.Call) and node is not parent.func:
                if callee(parent) not in _FORMATTERS:
                    files = [ast.unparse(each.value) for each in parent.keywords if each.arg == "file"]
                    is_print = ast.unparse(parent.func) == "print" and files in ([], ["sys.stderr"])
                    return is_print or _LOGS.fullmatch(ast.unparse(parent.func)) is not None
            elif not isinstance(parent, _TRANSPARENT):
                return False
            node = parent

    def _receivers(self, scope: _Scope, node: ast.AST) -> list[_Use] | None:
        """Where the value of this expression is used next. None if that is out of sight."""
        match parent := scope.parents[node]:
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                return scope.local(name)
            case ast.Assign([ast.Attribute(ast.Name(owner), name)]) | ast.AnnAssign(
                ast.Attribute(ast.Name(owner), name)
            ) if [owner] == scope.positional[:1]:
                uses = [(each, use) for each in self._reached for use in each.attributes.get(name, ())]
                return uses or None
            case ast.Call(args=arguments) if node in arguments:
                before = arguments[: arguments.index(node)]
                if not any(isinstance(each, ast.Starred) for each in before):
                    return self._parameters(scope, parent, len(before))
            case ast.keyword(str(name)) if isinstance(call := scope.parents[parent], ast.Call):
                return self._parameters(scope, call, name)
        return None

    def _parameters(self, scope: _Scope, call: ast.Call, argument: int | str) -> list[_Use] | None:
        found: list[_Use] = []
        for target in self._called(scope, call.func) or [None]:
            if target is None or not isinstance(target.node, _FUNCTIONS):
                return None
            names = target.positional[target.positional[:1] in (["self"], ["cls"]) :]
            if isinstance(argument, int):
                names = names[argument : argument + 1]
            else:
                names += (each.arg for each in target.node.args.kwonlyargs)
                names = [argument] * (argument in names)
            if not names or (uses := target.local(names[0])) is None:
                return None
            found += uses
        return found

    def _called(self, scope: _Scope, function: ast.expr) -> list[_Scope | None]:
        """The user's functions that this may be, going by their names. None stands for any other."""
        root = function
        while isinstance(root, ast.Attribute):
            root = root.value
        imported = _imported_names(scope.source)
        match function, root:
            case _, ast.Name(name) if not imported.get(name, True):
                return []
            case ast.Name(name), _ if name not in scope.bound:
                return self._defined(name, "__init__")
            case ast.Attribute(ast.Call(ast.Name("super")), name), _:
                owners = (each for each in _definitions(scope.source) if scope.node in each.body)
                return [found for each in owners for found in self._of_bases(each, name, ())]
            case ast.Attribute(_, name), ast.Name(owner) if owner in imported and (
                defined := self._defined(name, "__init__")
            ):
                return defined
            case ast.Attribute(_, name), _ if not hasattr(dict, name) and not hasattr(list, name):
                methods = (each for each in self._reached if each.positional[:1] == ["self"])
                return [each for each in methods if getattr(each.node, "name", None) == name]
        return []

    def _defined(self, name: str, method: str, below: tuple[ast.AST, ...] = ()) -> list[_Scope | None]:
        """The functions of this name, and that method of the classes."""
        found: list[_Scope | None] = []
        for source in self._sources:
            for each in (each for each in _definitions(source) if each.name == name and each not in below):
                if isinstance(each, ast.FunctionDef):
                    found.append(self._scope(each, source))
                elif own := [member for member in each.body if getattr(member, "name", None) == method]:
                    found += (self._scope(member, source) for member in own)
                else:
                    found += self._of_bases(each, method, below)
        return found

    def _of_bases(self, kind: ast.AST, method: str, below: tuple[ast.AST, ...]) -> list[_Scope | None]:
        names = [ast.unparse(base) for base in getattr(kind, "bases", ())] or [""]
        return [each for name in names for each in self._defined(name, method, (*below, kind)) or [None]]


def _step(scope: _Scope, node: ast.AST) -> tuple[str | tuple[Any] | None, ast.AST]:
    """What is looked up in this expression, if anything, and the expression that does so."""
    match parent := scope.parents[node]:
        case ast.Attribute(_, name):
            match call := scope.parents[parent]:
                case ast.Call(ast.Attribute(owner, "get"), [ast.Constant(key), *_], []) if owner is node:
                    return (key,), call
            return name, parent
        case ast.Subscript(owner, ast.Constant(key)) if owner is node:
            return (key,), parent
        case ast.Call(ast.Name("getattr" | "hasattr"), [owner, ast.Constant(str(name)), *_]) if owner is node:
            return name, parent
    return None, parent


@functools.lru_cache(maxsize=256)
def _definitions(source: Source) -> list[ast.FunctionDef | ast.ClassDef]:
    """All but methods."""
    found = [each for each in ast.walk(source.tree) if isinstance(each, ast.FunctionDef | ast.ClassDef)]
    methods = {member for each in found if isinstance(each, ast.ClassDef) for member in each.body}
    return [each for each in found if each not in methods]


@functools.lru_cache(maxsize=256)
def _imported_names(source: Source) -> dict[str, bool]:
    """Whether each is the user's."""
    statements = (each for each in ast.walk(source.tree) if isinstance(each, ast.Import | ast.ImportFrom))
    imports = (each for statement in statements for each in imports_in(statement))
    return {each.name: each.module.startswith(".") or is_own(each.module) for each in imports}
