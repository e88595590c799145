"""Follows a value through the code that trials run, to find what is read of it.

A plain object, such as argparse's `args`, is followed into the user's functions and onto `self`. Where it
goes out of sight, as into a library, all of it is read.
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
from tune.fingerprint.objects import MISSING, inherited, is_plain_object, step_into
from tune.fingerprint.source import Body, Source, body_of
from tune.fingerprint.syntax import Access, Function, Step, callee, shortest, steps_of
from tune.shipping.introspection import imports_in
from tune.shipping.libraries import is_own

_LOGS = re.compile(r"(?i).*log(ger|ging)?\.(debug|info|warning|error|exception)")
_FORMATTERS = frozenset({"abs", "float", "format", "int", "len", "repr", "round", "str", "vars", "asdict"})
_TRANSPARENT = (ast.BinOp, ast.JoinedStr, ast.FormattedValue, ast.Tuple, ast.Attribute, ast.Subscript)
_READ_ALL_LOCALS = frozenset({"locals", "eval", "save_hyperparameters"})


class _Scope:
    """A function with all that is in it, or one of a module's statements."""

    def __init__(self, node: ast.AST, source: Source) -> None:
        self.node = node
        self.source = source
        given = node.args.posonlyargs + node.args.args if isinstance(node, Function) else []
        self.positional = [each.arg for each in given]
        self.parents = {child: each for each in ast.walk(node) for child in ast.iter_child_nodes(each)}
        self.names: defaultdict[str, list[ast.AST]] = defaultdict(list)
        self.attributes: defaultdict[str, list[ast.AST]] = defaultdict(list)
        self.bound: set[str] = set()
        self.shared: set[str] = set()
        body = node.body if isinstance(node, Function) else node
        inside = {each for top in (body if isinstance(body, list) else [body]) for each in ast.walk(top)}
        for each, parent in self.parents.items():
            is_read = isinstance(getattr(each, "ctx", None), ast.Load) or isinstance(parent, ast.AugAssign)
            match each:
                case ast.Name(name) if is_read:
                    self.names[name] += [each] if each in inside else []
                case ast.Name(name) | ast.arg(name):
                    self.bound.add(name)
                case ast.Call(ast.Name("super")) if given:
                    self.names[given[0].arg].append(each)
                case ast.Attribute(_, name) if is_read:
                    self.attributes[name].append(each)
                case ast.Global(names) | ast.Nonlocal(names):
                    self.shared.update(names)

    def local(self, name: str) -> list[_Use] | None:
        """Where a local variable is read. None if that is not all."""
        is_open = not isinstance(self.node, Function) or name in self.shared
        return None if is_open or _READ_ALL_LOCALS & {*self.names, *self.attributes} else self.readers(name)

    def readers(self, name: str) -> list[_Use]:
        """Where the name is read."""
        return [(self, each) for each in self.names.get(name, ())]


_Use = tuple[_Scope, ast.AST]


class Flow:
    """`reached` has the functions and the top-level statements that trials run, each with its source."""

    def __init__(self, reached: Mapping[ast.AST, Source], incidental: Incidental) -> None:
        self.incidental = incidental
        self._scope = functools.cache(_Scope)
        self._reached = [
            self._scope(member, source)
            for node, source in reached.items()
            for member in (node.body if isinstance(node, ast.ClassDef) else [node])
        ]
        self._sources = set(reached.values())
        self.mentioned = {
            name
            for scope in self._reached
            for name in (
                *scope.attributes,
                *scope.bound,
                *(each.value for each in scope.parents if isinstance(each, ast.Constant)),
            )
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
            uses, value, access = pending.pop()
            if uses is None:
                found.add(access)
            for scope, node in uses or ():
                if (node, id(value)) in seen:
                    continue
                seen.add((node, id(value)))
                key, outer = _step(scope, node)
                if key is None:
                    if not self._is_only_shown(scope, node, value):
                        is_followed = type(value) is dict or is_plain_object(value)
                        pending.append((self._receivers(scope, node) if is_followed else None, value, access))
                elif isinstance(getattr(outer, "ctx", None), ast.Store | ast.Del):
                    found.update([(*access, key)] if isinstance(scope.parents[outer], ast.AugAssign) else [])
                elif (inner := step_into(value, key)) is not MISSING:
                    pending.append(([(scope, outer)], inner, (*access, key)))
                elif not self._is_only_shown(scope, outer, None):
                    found.add((*access, key))
                    pending += ((each, value, access) for each in self._selves(value, key))
        return shortest(found)

    def _uses(self, body: Body, name: str) -> list[_Use] | None:
        if body.syntax is None:
            return None
        scope = self._scope(*body.syntax)
        return scope.local(name) if name in scope.positional else scope.readers(name)

    def _selves(self, value: Any, step: Step) -> Iterator[list[_Use] | None]:
        """Where a plain object's methods of this name use it."""
        for member in inherited(value, step):
            if isinstance(member, types.FunctionType):
                syntax = body_of(member.__code__).syntax
                scope = self._scope(*syntax) if syntax else None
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
            if target is None or not isinstance(target.node, Function):
                return None
            names = target.positional[target.positional[:1] in (["self"], ["cls"]) :]
            keywords = [*names, *(each.arg for each in target.node.args.kwonlyargs)]
            taken = (
                names[argument:]
                if isinstance(argument, int)
                else [each for each in keywords if each == argument]
            )
            if not taken or (uses := target.local(taken[0])) is None:
                return None
            found += uses
        return found

    def _called(self, scope: _Scope, function: ast.expr) -> list[_Scope | None]:
        """The user's functions that this may be, going by their names. None stands for any other."""
        root, steps = steps_of(function)
        root = root if all(isinstance(step, str) for step in steps) else ""  # An item may be from anywhere.
        imported = _imported_names(scope.source)
        match function:
            case _ if not imported.get(root, True):
                return []
            case ast.Name(name) if name not in scope.bound:
                return self._defined(name, "__init__")
            case ast.Attribute(ast.Call(ast.Name("super")), name):
                owners = (each for each in _definitions(scope.source) if scope.node in each.body)
                return [found for each in owners for found in self._of_bases(each, name, ())]
            case ast.Attribute(_, name) if root in imported and (defined := self._defined(name, "__init__")):
                return defined
            case ast.Attribute(_, name) if not hasattr(dict, name) and not hasattr(list, name):
                methods = (each for each in self._reached if each.positional[:1] == ["self"])
                return [each for each in methods if getattr(each.node, "name", None) == name]
        return []

    def _defined(self, name: str, method: str, below: tuple[ast.AST, ...] = ()) -> list[_Scope | None]:
        """The functions of this name, and that method of the classes."""
        found: list[_Scope | None] = []
        for source in self._sources:
            for each in (each for each in _definitions(source) if each.name == name and each not in below):
                methods = [member for member in each.body if getattr(member, "name", None) == method]
                functions = [each] if isinstance(each, ast.FunctionDef) else methods
                found += [self._scope(node, source) for node in functions] or self._of_bases(
                    each, method, below
                )
        return found

    def _of_bases(self, kind: ast.AST, method: str, below: tuple[ast.AST, ...]) -> list[_Scope | None]:
        names = [ast.unparse(base) for base in getattr(kind, "bases", ())] or [""]
        return [each for name in names for each in self._defined(name, method, (*below, kind)) or [None]]


def _step(scope: _Scope, node: ast.AST) -> tuple[Step | None, ast.AST]:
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
    found = [each for each in source.nodes if isinstance(each, ast.FunctionDef | ast.ClassDef)]
    methods = {member for each in found if isinstance(each, ast.ClassDef) for member in each.body}
    return [each for each in found if each not in methods]


@functools.lru_cache(maxsize=256)
def _imported_names(source: Source) -> dict[str, bool]:
    """Whether each is the user's."""
    imports = (each for node in source.nodes for each in imports_in(node))
    return {each.name: each.level > 0 or is_own(each.module) for each in imports}
