"""Finds the user's modules that some code can import, without importing any."""

from __future__ import annotations

import ast
import dis
import functools
import importlib.util
import os
import sys
import types
import warnings
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import ModuleSpec

from tune.shipping.libraries import is_own_path, source_file


def imported_files(
    modules: Iterable[str], codes: Iterable[types.CodeType] = (), folders: Sequence[str] | None = None
) -> dict[str, str]:
    """The files of the user's own among `modules` and all that they or `codes` import, by module.

    Imports inside functions count. Modules are looked for in `folders` if given, else as Python would.
    """
    found: dict[str, str] = {}
    subfolders: dict[str, Sequence[str]] = {}
    pending = [*modules, *(name for code in codes for name in _named_by_code(code))]
    while pending:
        parts = pending.pop().split(".")
        inside = folders
        for name in (".".join(parts[:count]) for count in range(1, len(parts) + 1)):
            if name not in subfolders:
                file, subfolders[name] = locate(name, inside)
                if file:
                    found[name] = file
                    pending += named_in(file, name if subfolders[name] else name.rpartition(".")[0])
            if not (inside := subfolders[name]):
                break
    return found


def locate(name: str, folders: Sequence[str] | None) -> tuple[str | None, Sequence[str]]:
    """The module's file and the folders of its submodules, as far as they are the user's."""
    if folders is None:
        file, folders = _locate_top(name)
    else:
        stems = [os.path.join(folder, name.rpartition(".")[2]) for folder in folders]
        files = (each for stem in stems for each in (os.path.join(stem, "__init__.py"), f"{stem}.py"))
        file = next(filter(os.path.isfile, files), None)
        if file is None:
            folders = list(filter(os.path.isdir, stems))
        else:
            folders = [os.path.dirname(file)] if os.path.basename(file) == "__init__.py" else []
    own = [os.path.abspath(folder) for folder in folders if is_own_path(folder)]
    return os.path.abspath(file) if file and is_own_path(file) else None, own


def _locate_top(name: str) -> tuple[str | None, Sequence[str]]:
    if name in ("tune", "__main__"):
        return None, []
    try:
        spec = importlib.util.find_spec(name) or ModuleSpec(name, None)
    except (ImportError, ValueError):
        spec = ModuleSpec(name, None)
    file = source_file(name) if name in sys.modules else spec.origin if spec.has_location else None
    return file, list(spec.submodule_search_locations or ())


def named_in(file: str, package: str = "") -> list[str]:
    """What a file's import statements name, which may be modules or things in them."""
    source = contents_of(file) if file.endswith(".py") else None
    return list(_named_in_text(source or b"", package))


def contents_of(path: str) -> bytes | None:
    """A file's bytes, or None if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return None


@functools.lru_cache(maxsize=1024)
def _named_in_text(source: bytes, package: str) -> tuple[str, ...]:
    return tuple(name for _, name in import_statements(source, package))


def import_statements(source: str | bytes, package: str) -> Iterator[tuple[str | None, str]]:
    """Each full name that is imported, after the variable that `from ... import` binds to it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            pending: list[ast.AST] = [ast.parse(source)]
    except (SyntaxError, ValueError, RecursionError):
        return
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            yield from ((None, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, [above, node.module]))
            yield from ((alias.asname or alias.name, f"{module}.{alias.name}") for alias in node.names)
        else:
            pending += [child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)]


def _named_by_code(code: types.CodeType) -> Iterator[str]:
    module = ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            yield (module := instruction.argval)
        elif instruction.opname == "IMPORT_FROM":
            yield f"{module}.{instruction.argval}"
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _named_by_code(constant)
