"""Finds the source of a function that is in memory, in its file or its notebook cell."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import traceback
import warnings
from collections import defaultdict
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tune.fingerprint.syntax import DEFINITIONS, Function, Uses, digest_of, digest_of_syntax
from tune.shipping.introspection import (
    contents_of,
    globals_in,
    imports_in_code,
    instructions,
    parse,
    walk,
    with_inner,
)
from tune.shipping.libraries import is_own
from tune.space.constructors import CONSTRUCTORS

_CONTAINERS = frozenset({"dict", "list", "set", "OrderedDict", "Counter", "WeakValueDictionary"})
_LAUNCHERS = frozenset({"run", "run_experiments", "Tuner"})
_RANGES = frozenset({*CONSTRUCTORS, "grid_search", "sample_from"})


@dataclass(eq=False)
class Source:
    """A parsed file or cell."""

    tree: ast.Module
    is_cell: bool

    @functools.cached_property
    def nodes(self) -> list[ast.AST]:
        """All of the tree's. To walk it costs more than to parse it."""
        return list(ast.walk(self.tree))

    @functools.cached_property
    def search(self) -> set[ast.AST]:
        """The statements that start a search or write down its ranges, and so describe no trial."""
        return {
            statement
            for statement in self.nodes
            if isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr | ast.Return)
            and any(_holds_ranges(node) or _is_call_of(node, _LAUNCHERS) for node in ast.walk(statement))
        }

    @functools.cached_property
    def launches(self) -> list[ast.Call]:
        """The calls that start a search."""
        return [node for node in self.nodes if isinstance(node, ast.Call) and _is_call_of(node, _LAUNCHERS)]

    @functools.cached_property
    def digest(self) -> str:
        """Of all that it says, but the options of `tune.run`."""
        given = (None, "trainable", "config", "param_space")
        options = {keyword for call in self.launches for keyword in call.keywords if keyword.arg not in given}
        return digest_of_syntax(self.tree, options)

    @functools.cached_property
    def compiled(self) -> list[CodeType]:
        """The code of its functions, or none if it does not compile."""
        with warnings.catch_warnings(action="ignore"), suppress(SyntaxError, RecursionError):
            return list(with_inner(compile(self.tree, "", "exec", dont_inherit=True)))
        return []

    @functools.cached_property
    def _first_lines(self) -> dict[Function, int]:
        return {
            node: min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            for node in self.nodes
            if isinstance(node, Function)
        }

    def function_at(self, code: CodeType) -> Function | None:
        """The function that was compiled to `code` from this very text."""

        def fit(node: Function) -> tuple[int, int]:
            """Several lambdas may share a line."""
            body = node.body if isinstance(node, ast.Lambda) else node
            start = body.lineno, body.col_offset
            end = body.end_lineno, body.end_col_offset
            positions = ((line, column) for line, _, column, _ in code.co_positions() if line and column)
            return sum(start <= position < end for position in positions), node.col_offset

        namesakes = (
            node
            for node, line in self._first_lines.items()
            if line == code.co_firstlineno and getattr(node, "name", "<lambda>") == code.co_name
        )
        return max(namesakes, key=fit, default=None)

    @functools.cached_property
    def assigned(self) -> dict[str, list[ast.expr | None]]:
        """What each name is set to in the scopes that own it. None stands for any other way to change it."""
        found: defaultdict[str, list[ast.expr | None]] = defaultdict(list)
        scopes = [node for node in self.nodes if isinstance(node, (ast.Module, *DEFINITIONS))]
        for scope in scopes:
            statements = list(_statements_of(scope))
            plain = {each: values for each in statements if (values := _assigned_by(each))}
            shared = [each.names for each in statements if isinstance(each, ast.Global | ast.Nonlocal)]
            own = {name for values in plain.values() for name in values}.difference(*shared)
            for values in plain.values():
                for name in values.keys() & own:
                    found[name].append(values[name])
            for name in Uses(*scope.body, without={*scopes, *plain}).written & own:
                found[name].append(None)
        return found

    def made_at_the_top(self, name: str) -> list[ast.expr]:
        """What a global is set to. Functions' variables of that name count only if no statement sets it."""
        found = [values[name] for each in _statements_of(self.tree) if name in (values := _assigned_by(each))]
        return found or list(filter(None, self.assigned.get(name, ())))

    def literal(self, name: str) -> list[Any]:
        """The value that the name is set to, if that is written out and the only one. Otherwise empty."""
        # The cheap tests come first: most variables are not literals, and `assigned` reads the whole file.
        with suppress(ValueError, TypeError):
            made = (values[name] for values in map(_assigned_by, self.tree.body) if name in values)
            return [value for value in map(ast.literal_eval, made) if len(self.assigned.get(name, ())) == 1]
        return []


def _is_call_of(node: ast.AST | None, names: Container[str]) -> bool:
    match node:
        case ast.Call(
            ast.Attribute(ast.Name("tune") | ast.Attribute(_, "tune"), name) | ast.Name("Tuner" as name)
        ):
            return name in names
    return False


def _holds_ranges(node: ast.AST) -> bool:
    return isinstance(node, ast.Dict) and any(_is_call_of(value, _RANGES) for value in node.values)


def _statements_of(scope: ast.AST) -> Iterator[ast.AST]:
    return walk(ast.iter_child_nodes(scope), lambda node: isinstance(node, (ast.expr, *DEFINITIONS)))


def _assigned_by(statement: ast.AST) -> dict[str, ast.expr]:
    match statement:
        case (
            ast.Assign([ast.Name(name)], value)
            | ast.AnnAssign(ast.Name(name), _, ast.expr() as value)
            | ast.withitem(value, ast.Name(name))
        ):
            return {name: value}
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            pairs = zip(targets, values, strict=True)
            return {target.id: value for target, value in pairs if isinstance(target, ast.Name)}
    return {}


@functools.lru_cache(maxsize=256)
def _parsed(text: str | bytes) -> Source | None:
    tree = parse(text)
    return Source(tree, is_cell=isinstance(text, str)) if tree else None


def _cell_text(name: str) -> str | None:
    """IPython keeps its cells in `linecache`, with no time of modification."""
    entry = linecache.cache.get(name, ())
    return "".join(entry[2]) if len(entry) == 4 and entry[1] is None else None


def cells() -> list[Source]:
    """The notebook's cells that have run, oldest first."""
    names = [name for name in list(linecache.cache) if "ipykernel" in name or "ipython-input" in name]
    return [source for name in names if _cell_text(name) and (source := source_at(name))]


def own_frames() -> list[FrameType]:
    """Those of the user's functions and modules that are running, innermost first."""
    return [frame for frame, _ in traceback.walk_stack(None) if is_own(frame.f_globals.get("__name__"))]


def source_at(name: str | None) -> Source | None:
    """The file or cell of this name as it is now, if it can be read and is Python."""
    text = _cell_text(name) or contents_of(name) if name else None
    return None if text is None else _parsed(text)


def empty_start(name: str, file: str) -> str | None:
    """A digest of what the variable starts as, if that is nothing: None, 0 or an empty container."""
    for source in filter(None, [source_at(file), *reversed(cells() if _cell_text(file) else [])]):
        if values := source.assigned.get(name):
            return digest_of_syntax(values[0]) if all(map(_is_empty, values)) else None
    return None


def _is_empty(value: ast.expr | None) -> bool:
    match value:
        case ast.Constant(constant):
            return not constant
        case ast.Dict(keys=[]) | ast.List(elts=[]):
            return True
        case ast.Call(func=ast.Name(kind) | ast.Attribute(attr=kind), args=arguments, keywords=keywords):
            is_bare = not arguments and (kind == "deque" or (kind in _CONTAINERS and not keywords))
            return is_bare or (kind == "defaultdict" and len(arguments) == 1)
    return False


class Body(NamedTuple):
    """A function's code."""

    digest: str
    uses: Uses
    globals: list[str]
    """The names that it looks up in its module."""
    syntax: tuple[ast.AST, Source] | None = None
    """Its node, and the file or cell of that. None if it has no source."""

    @property
    def starts_search(self) -> bool:
        """Whether it calls `tune.run` or the like."""
        return any(_is_call_of(call, _LAUNCHERS) for call in self.uses.calls)


def body_of(code: CodeType, *, is_imported_anew: bool = False) -> Body:
    """The file may have been edited since. That is what counts only if trials import it for themselves."""
    source = source_at(code.co_filename)
    return (source and _from_source(source, code, is_imported_anew)) or _from_bytecode(code)


@functools.lru_cache(maxsize=4096)
def _from_source(source: Source, code: CodeType, is_imported_anew: bool) -> Body | None:
    written = code if source.is_cell else _as_in_file(source, code, is_imported_anew)
    if written is None or (node := source.function_at(written)) is None:
        return None
    # What its decorators made of it is in memory, and is followed there.
    digest = digest_of_syntax(node, getattr(node, "decorator_list", ()))
    uses = Uses(node.body) if isinstance(node, ast.Lambda) else Uses(*node.body)
    return Body(digest, uses, globals_in(written), (node, source))


def _as_in_file(source: Source, code: CodeType, is_imported_anew: bool) -> CodeType | None:
    """The function as the file has it now, where it may have moved to other lines."""
    namesakes = [each for each in source.compiled if each.co_qualname == code.co_qualname]
    if code in namesakes:
        return code
    edited = namesakes[0] if is_imported_anew and len(namesakes) == 1 else None
    return next((each for each in namesakes if _digest_of_code(each) == _digest_of_code(code)), edited)


def _from_bytecode(code: CodeType) -> Body:
    """For code without source, such as that of `python -c`."""
    uses = Uses()
    uses.imports += imports_in_code(code)
    names = globals_in(code)
    uses.read.update({name: {()} for name in (*names, *code.co_freevars, *(i.name for i in uses.imports))})
    return Body(_digest_of_code(code), uses, names)


def _digest_of_code(code: CodeType) -> str:
    steps = instructions(code)

    def argument(step: dis.Instruction) -> object:
        if step.opcode in dis.hasjrel:
            return sum(other.offset < step.argval for other in steps)
        if isinstance(step.argval, frozenset):
            return sorted(map(repr, step.argval))
        return _digest_of_code(step.argval) if isinstance(step.argval, CodeType) else step.argval

    return digest_of(code.co_varnames, [(step.opname, argument(step)) for step in steps])
