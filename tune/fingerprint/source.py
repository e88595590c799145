"""Finds the source of a function that is in memory, in its file or its notebook cell."""

from __future__ import annotations

import ast
import dis
import functools
import linecache
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from tune.fingerprint.syntax import (
    DEFINITIONS,
    Import,
    Uses,
    describing_the_search,
    digest_of,
    digest_of_syntax,
    launches_in,
    uses_in,
)
from tune.worker.libraries import is_installed, source_file

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_CONTAINERS = frozenset({"dict", "list", "set", "OrderedDict", "Counter", "WeakValueDictionary"})


def is_own(module: object) -> bool:
    """Whether the module of this name is the user's, and not part of Python or of a library."""
    if not isinstance(module, str):
        return True  # Code that `exec` has run.
    top = module.partition(".")[0]
    if top == "tune":
        return False
    if source_file(module) is None:
        return top not in sys.stdlib_module_names and not is_installed(top)
    return not is_installed(module)


class Source:
    """A parsed file or cell."""

    def __init__(self, text: str | bytes) -> None:
        with warnings.catch_warnings(action="ignore"):  # Python has given them already.
            self.tree = ast.parse(text)

    @functools.cached_property
    def search(self) -> set[ast.AST]:
        """The statements that describe the search, and not a trial."""
        return describing_the_search(self.tree)

    @functools.cached_property
    def launches(self) -> list[ast.Call]:
        """The calls that start a search."""
        return launches_in(self.tree)

    @functools.cached_property
    def digest(self) -> str:
        """Of all that it says, but the options of `tune.run`."""
        given = (None, "trainable", "config", "param_space")
        options = {keyword for call in self.launches for keyword in call.keywords if keyword.arg not in given}
        return digest_of_syntax(self.tree, options)

    @functools.cached_property
    def compiled(self) -> dict[str, list[CodeType]]:
        """Its functions, by their qualified names."""
        found = defaultdict(list)
        with warnings.catch_warnings(action="ignore"):
            try:
                module = compile(self.tree, "", "exec", dont_inherit=True)
            except (SyntaxError, RecursionError):
                return {}
        for code in _with_inner(module):
            found[code.co_qualname].append(code)
        return found

    @functools.cached_property
    def _functions(self) -> dict[tuple[str, int], list[_Function]]:
        found: defaultdict[tuple[str, int], list[_Function]] = defaultdict(list)
        for node in ast.walk(self.tree):
            if isinstance(node, ast.Lambda):
                found["<lambda>", node.lineno].append(node)
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                found[node.name, min(each.lineno for each in (node, *node.decorator_list))].append(node)
        return found

    def function_at(self, code: CodeType) -> _Function | None:
        """The function that was compiled to `code` from this very text."""
        places = [(line, column) for line, _, column, _ in code.co_positions() if line and column]

        def fit(node: _Function) -> tuple[int, int]:
            """Several lambdas may share a line."""
            body = node.body if isinstance(node, ast.Lambda) else node
            start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
            return sum(start <= place < end for place in places), node.col_offset

        return max(self._functions.get((code.co_name, code.co_firstlineno), ()), key=fit, default=None)

    @functools.cached_property
    def assigned(self) -> dict[str, list[ast.expr | None]]:
        """What each name is set to in the scopes that own it. None stands for any other way to change it."""
        found: defaultdict[str, list[ast.expr | None]] = defaultdict(list)
        scopes = [node for node in ast.walk(self.tree) if isinstance(node, (ast.Module, *DEFINITIONS))]
        inner = set(scopes)
        for scope in scopes:
            statements = list(_statements_of(scope))
            plain = {each: values for each in statements if (values := _assigned_by(each))}
            shared = {
                name
                for each in statements
                if isinstance(each, ast.Global | ast.Nonlocal)
                for name in each.names
            }
            own = {name for values in plain.values() for name in values} - shared
            for values in plain.values():
                for name in values.keys() & own:
                    found[name].append(values[name])
            others = uses_in(*scope.body, without=inner | plain.keys())
            for name in others.written & own:
                found[name].append(None)
        return found

    def made_at_the_top(self, name: str) -> list[ast.expr]:
        """What a global is set to. Functions' variables of that name count only if no statement sets it."""
        found = [values[name] for each in _statements_of(self.tree) if name in (values := _assigned_by(each))]
        return found or list(filter(None, self.assigned.get(name, ())))

    def literal(self, name: str) -> tuple[Any, ...]:
        """The value that the name is set to, if that is written out and the only one. Otherwise empty."""
        values = self.assigned.get(name, [])
        if len(values) == 1 and any(name in _assigned_by(each) for each in self.tree.body):
            try:
                return (ast.literal_eval(values[0] or ""),)
            except (ValueError, TypeError):
                pass
        return ()


def _statements_of(scope: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(scope):
        if not isinstance(child, (ast.expr, *DEFINITIONS)):
            yield child
            yield from _statements_of(child)


def _assigned_by(statement: ast.AST) -> dict[str, ast.expr]:
    match statement:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            return {name: value}
        case ast.withitem(value, ast.Name(name)):
            return {name: value}
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            pairs = zip(targets, values, strict=True)
            return {target.id: value for target, value in pairs if isinstance(target, ast.Name)}
    return {}


@functools.lru_cache(maxsize=256)
def _parsed(text: str | bytes) -> Source | None:
    try:
        return Source(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def _cell_text(name: str) -> str | None:
    """IPython keeps its cells in `linecache`, with no time of modification."""
    entry = linecache.cache.get(name, ())
    return "".join(entry[2]) if len(entry) == 4 and entry[1] is None else None


def cells() -> list[Source]:
    """The notebook's cells that have run, oldest first."""
    names = [name for name in list(linecache.cache) if "ipykernel" in name or "ipython-input" in name]
    return [source for name in names if _cell_text(name) and (source := source_at(name))]


def source_at(name: str) -> Source | None:
    """The file or cell of this name as it is now, if it can be read and is Python."""
    if (text := _cell_text(name)) is not None:
        return _parsed(text)
    try:
        with open(name, "rb") as file:
            return _parsed(file.read())
    except (OSError, ValueError):
        return None


def empty_start(name: str, file: str) -> str | None:
    """A digest of what the variable starts as, if that is nothing: None, 0 or an empty container."""
    source = source_at(file)
    for each in [*filter(None, [source]), *reversed(cells() if _cell_text(file) else [])]:
        if values := each.assigned.get(name):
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


@dataclass(frozen=True)
class Body:
    """A function's code."""

    digest: str
    uses: Uses
    globals: list[str]
    """The names that it looks up in its module."""
    starts_search: bool = False
    place: tuple[ast.AST, Source] | None = None
    """Its syntax, and the file or cell of that."""


def body_of(code: CodeType, *, is_imported_anew: bool) -> Body:
    """The file may have been edited since. That is what counts only if trials import it for themselves."""
    source, written = source_at(code.co_filename), code
    if source is not None and _cell_text(code.co_filename) is None:
        namesakes = source.compiled.get(code.co_qualname, [])
        alike = [each for each in namesakes if each == code] or [
            each for each in namesakes if _digest_of_bytecode(each) == _digest_of_bytecode(code)
        ]
        if not (candidates := alike or (namesakes if is_imported_anew and len(namesakes) == 1 else [])):
            return _from_bytecode(code)
        written = candidates[0]
    node = source.function_at(written) if source else None
    return _from_syntax(node, source, written) if node and source else _from_bytecode(code)


@functools.lru_cache(maxsize=4096)
def _from_syntax(node: _Function, source: Source, code: CodeType) -> Body:
    body: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else [*node.body]
    # What its decorators made of it is in memory, and is followed there.
    digest = digest_of_syntax(node, getattr(node, "decorator_list", ()))
    return Body(digest, uses_in(*body), _globals_in(code), bool(launches_in(node)), (node, source))


def _from_bytecode(code: CodeType) -> Body:
    """For code without source, such as that of `python -c`."""
    uses, names = Uses(), _globals_in(code)
    for name in (*names, *code.co_freevars):
        uses.read[name].add(())
    for inner in _with_inner(code):
        steps = list(dis.get_instructions(inner))
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and isinstance(level.argval, int):
                uses.imports.append(Import(step.argval, "." * level.argval + step.argval, (), ()))
                uses.read[step.argval].add(())
    return Body(_digest_of_bytecode(code), uses, names)


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _globals_in(code: CodeType) -> list[str]:
    steps = (step for inner in _with_inner(code) for step in dis.get_instructions(inner))
    return sorted(
        {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL")}
    )


def _digest_of_bytecode(code: CodeType) -> str:
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]

    def argument(step: dis.Instruction) -> object:
        if step.opcode in dis.hasjrel:
            return sum(other.offset < step.argval for other in steps)
        if isinstance(step.argval, frozenset):
            return sorted(map(repr, step.argval))
        return _digest_of_bytecode(step.argval) if isinstance(step.argval, CodeType) else step.argval

    return digest_of(code.co_varnames, [(step.opname, argument(step)) for step in steps])
