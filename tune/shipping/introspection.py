"""Reads Python without running it: source, bytecode, and the variables that a function holds."""

from __future__ import annotations

import ast
import dis
import warnings
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple


def contents_of(path: str) -> bytes | None:
    """A file's bytes, or None if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


def parse(text: str | bytes) -> ast.Module | None:
    """None if it is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Python has given them already.
            return ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return None


def walk(trees: Iterable[ast.AST], skip: Callable[[ast.AST], bool]) -> Iterator[ast.AST]:
    """The nodes in their order, less those to `skip` and all that is in those."""
    pending = list(trees)[::-1]
    while pending:
        if not skip(node := pending.pop()):
            yield node
            pending += list(ast.iter_child_nodes(node))[::-1]


def statements_in(tree: ast.AST) -> Iterator[ast.AST]:
    """All of its nodes but expressions, which are most of them."""
    return walk([tree], lambda node: isinstance(node, ast.expr))


class Import(NamedTuple):
    """One name that an import statement binds: to `module`, or to what `access` finds in it."""

    name: str
    module: str
    access: tuple[str, ...] = ()
    loaded: tuple[str, ...] = ()
    """The steps from `module` to what the statement runs or asks for."""
    level: int = 0
    """The number of a relative import's dots."""

    def absolute(self, package: str, *steps: str) -> str:
        """The full name of `module`, and of any steps from it, for a statement in this package."""
        above = package.rsplit(".", self.level - 1)[0] if self.level else ""
        return ".".join(filter(None, [above, self.module, *steps]))


def imports_in(statement: ast.AST) -> Iterator[Import]:
    """Each name that the statement binds, if it is an import."""
    match statement:
        case ast.ImportFrom(module, aliases, level):
            for alias in aliases:
                yield Import(alias.asname or alias.name, module or "", (alias.name,), (alias.name,), level)
        case ast.Import(aliases):
            for alias in aliases:
                top, *rest = alias.name.split(".")
                yield Import(alias.asname or top, top, tuple(rest) if alias.asname else (), tuple(rest))


def imports_in_code(code: CodeType) -> Iterator[Import]:
    """As `imports_in` does for source. The names need not be those that the statements bind."""
    for steps in map(instructions, with_inner(code)):
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and names.argval:
                yield from imports_in(
                    ast.ImportFrom(step.argval, [*map(ast.alias, names.argval)], level.argval)
                )
            elif step.opname == "IMPORT_NAME":
                yield from imports_in(ast.Import([ast.alias(step.argval, asname=step.argval)]))


def instructions(code: CodeType) -> list[dis.Instruction]:
    """Without those that do nothing of their own."""
    return [step for step in dis.get_instructions(code) if step.opname not in ("NOP", "EXTENDED_ARG")]


def with_inner(code: CodeType) -> Iterator[CodeType]:
    """The code, and that of all the functions and classes in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from with_inner(constant)


def globals_in(code: CodeType) -> list[str]:
    """The names that it looks up or sets in its module."""
    steps = (step for inner in with_inner(code) for step in instructions(inner))
    return sorted(
        {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL")}
    )


def closure_of(function: FunctionType) -> dict[str, Any]:
    """The variables that it has captured, but for those that have not been set yet."""
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell.cell_contents for name, cell in cells if cell != CellType()}


def defaults_of(function: FunctionType) -> dict[str, Any]:
    """By the names of its parameters."""
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    positional = zip(reversed(names), reversed(function.__defaults__ or ()), strict=False)
    return {**dict(positional), **(function.__kwdefaults__ or {})}
