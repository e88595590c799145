"""Follows the user's modules through their source, for code that only a trial will import or run."""

from __future__ import annotations

import ast
import importlib.util
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from tune.fingerprint.source import Source, source_at
from tune.fingerprint.syntax import (
    DEFINITIONS,
    Access,
    Import,
    Uses,
    digest_of,
    digest_of_syntax,
    texts_in,
    uses_in,
)
from tune.worker.import_graph import locate


class _Module:
    """One file, and those of its top-level statements that have been reached."""

    def __init__(self, name: str, package: str, shown: str, source: Source, file: str) -> None:
        self.name, self.package, self.shown, self.source, self.file = name, package, shown, source, file
        self.statements = [each for each in source.tree.body if each not in source.search]
        self.reached: set[ast.stmt] = set()
        self.asked: set[Access] = set()
        self.used_imports: set[Import] = set()
        self.uses = {each: uses_in(each, without=source.search) for each in self.statements}
        self.binders: defaultdict[str, list[ast.stmt]] = defaultdict(list)
        self.imports: defaultdict[str, list[Import]] = defaultdict(list)
        self.effects: list[ast.stmt] = []
        """What importing it does, besides binding names."""
        for statement in self.statements:
            if not is_main_guard(statement) or name == "__main__":
                self._sort(statement)

    def _sort(self, statement: ast.stmt) -> None:
        uses = self.uses[statement]
        if isinstance(statement, DEFINITIONS):
            self.binders[statement.name].append(statement)
            self.effects += [statement] if statement.decorator_list else []  # It may enter a registry.
            return
        for each in uses.imports:
            self.imports[each.name].append(each)
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            defined = {node.name for node in ast.walk(statement) if isinstance(node, DEFINITIONS)}
            for name in uses.written | defined:
                self.binders[name].append(statement)
            if not isinstance(statement, ast.Assign | ast.AnnAssign) or not uses.written:
                self.effects.append(statement)

    def parts(self) -> dict[str, str]:
        grouped: defaultdict[str, list[ast.stmt]] = defaultdict(list)
        for statement in filter(self.reached.__contains__, self.statements):
            if isinstance(statement, DEFINITIONS):
                kind = "class" if isinstance(statement, ast.ClassDef) else "function"
                grouped[f"{kind} {statement.name} in {self.shown}"].append(statement)
            else:
                grouped[f"file {self.shown}"].append(statement)
        found = {
            name: digest_of_syntax(ast.Module(statements, []), self.source.search)
            for name, statements in grouped.items()
        }
        rest = found.get(f"file {self.shown}") or digest_of_syntax(ast.Module([], []))
        origins = sorted((each.name, each.module, each.access) for each in self.used_imports)
        return {**found, f"file {self.shown}": digest_of(rest, origins)}


def is_main_guard(statement: ast.stmt) -> bool:
    """Whether an import skips it."""
    match statement:
        case ast.If(
            test=ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]), orelse=[]
        ):
            return True
    return False


class Imports:
    """Collects the definitions that are reached. Nothing is imported.

    Modules are looked for in `folders`, and then as this process would look for them.
    """

    def __init__(self, folders: Sequence[str] = ()) -> None:
        self._folders = folders
        self._added: list[str] = []
        """The folders that the code puts on `sys.path`."""
        self._modules: dict[str, _Module | None] = {}
        self._places: dict[str, tuple[str | None, Sequence[str]]] = {}
        self._pending: list[tuple[_Module, Access]] = []

    def follow(self, uses: Uses, package: str, file: str) -> None:
        """Takes in what the import statements in some code of this file lead to."""
        for added in uses.import_folders:
            self._add_folder(added, file)
        for each in uses.imports:
            self._import(each, package, uses.accesses(each.name))
        for name in uses.imported_by_name:
            self.named(name)

    def _add_folder(self, added: ast.expr, file: str) -> None:
        """The code is not run, so its words are tried from the working folder, the file's, and above."""
        source = source_at(file)
        made = [
            each for name in uses_in(added).read for each in (source.assigned.get(name, ()) if source else ())
        ]
        words = [
            text.lstrip("/") if made else text
            for each in (*made[:1], added)
            if each
            for text in texts_in(each)
        ]
        here = os.path.dirname(os.path.abspath(file))
        starts = (os.getcwd(), here, os.path.dirname(here))
        paths = (os.path.normpath(os.path.join(start, *words)) for start in starts)
        if new := [path for path in paths if os.path.isdir(path) and path not in self._added]:
            self._added += new
            self._places = {name: place for name, place in self._places.items() if any(place)}
            self._modules = {name: module for name, module in self._modules.items() if module}

    def reached(self) -> dict[ast.AST, Source]:
        """The top-level statements that have been reached."""
        modules = filter(None, self._modules.values())
        return {
            each: module.source for module in modules for each in module.statements if each in module.reached
        }

    def named(self, reference: str) -> None:
        """Takes in what text such as `models.Net` names, if that is the user's."""
        top, *rest = reference.replace(":", ".").split(".")
        if top.isidentifier():
            self._ask(top, tuple(rest))

    def run(self, script: str, shown: str, package: str = "") -> bool:
        """Takes in all of a program's file. False if it is not Python."""
        if (source := source_at(script)) is not None:
            self._pending.append(
                (self._start(shown, _Module("__main__", package, shown, source, script)), ())
            )
        return source is not None

    def run_module(self, name: str) -> None:
        """As `python -m` would."""
        for each in (f"{name}.__main__", name):
            if file := self._find(each):
                self._load(package := each.rpartition(".")[0])
                self.run(file, each.replace(".", "/") + ".py", package)
                return

    def parts(self) -> dict[str, str]:
        """A digest of each function and class, and of the rest of each file."""
        while self._pending:
            self._look_up(*self._pending.pop())
        modules = filter(None, self._modules.values())
        return dict(sorted(part for module in modules for part in module.parts().items()))

    def read(self) -> Iterator[tuple[str, Access]]:
        """Each module's name, with each thing that is looked up in it."""
        while self._pending:
            self._look_up(*self._pending.pop())
        for module in filter(None, self._modules.values()):
            yield from ((module.name, access) for access in sorted(module.asked, key=repr))

    def _import(self, statement: Import, package: str, accesses: Sequence[Access]) -> None:
        try:
            name = importlib.util.resolve_name(statement.module, package)
        except ImportError:
            return
        self._load(".".join([name, *map(str, statement.loaded or statement.access)]))
        for access in accesses:
            self._ask(name, (*statement.access, *access))

    def _ask(self, name: str, access: Access) -> None:
        if module := self._load(name):
            self._pending.append((module, access))
        if access and isinstance(access[0], str) and any(self._place(inner := f"{name}.{access[0]}")):
            self._ask(inner, access[1:])

    def _look_up(self, module: _Module, access: Access) -> None:
        if access in module.asked:
            return
        module.asked.add(access)
        if not access or not isinstance(name := access[0], str) or name in ("globals", "eval", "__dict__"):
            self._pending += ((module, (each,)) for each in (*module.binders, *module.imports))
            return
        for statement in module.binders.get(name, ()):
            self._reach(module, statement)
        for each in module.imports.get(name, ()) if name != "*" else ():
            module.used_imports.add(each)
            # A package may import a module of its own name, so the way must not grow without end.
            self._import(each, module.package, [access[1:8]])
        if name == "*" or (name not in module.binders and name not in module.imports):
            for each in module.imports.get("*", ()):
                star = Import("*", each.module, (), ())
                self._import(star, module.package, [() if name == "*" else access])

    def _reach(self, module: _Module, statement: ast.stmt) -> None:
        if statement not in module.reached:
            module.reached.add(statement)
            uses = module.uses[statement]
            self.follow(uses, module.package, module.file)
            self._pending += ((module, (name, *access)) for name in uses.read for access in uses.read[name])

    def _load(self, name: str) -> _Module | None:
        if name and name not in self._modules:
            self._modules[name] = None
            self._load(parent := name.rpartition(".")[0])
            if (file := self._find(name)) and (source := source_at(file)):
                is_package = os.path.basename(file) == "__init__.py"
                shown = name.replace(".", "/") + ("/__init__.py" if is_package else ".py")
                self._start(name, _Module(name, name if is_package else parent, shown, source, file))
        return self._modules.get(name)

    def _start(self, key: str, module: _Module) -> _Module:
        self._modules[key] = module
        for statement in module.effects:
            self._reach(module, statement)
        for statements in module.imports.values():
            for each in statements:
                self._import(each, module.package, [])
        return module

    def _find(self, name: str) -> str | None:
        """The module's file, if it is the user's."""
        return self._place(name)[0]

    def _place(self, name: str) -> tuple[str | None, Sequence[str]]:
        if name not in self._places:
            if parent := name.rpartition(".")[0]:
                self._places[name] = locate(name, self._place(parent)[1])
            else:
                tried = (locate(name, each) for each in (self._folders, None, self._added))
                self._places[name] = next(filter(any, tried), (None, ()))
        return self._places[name]
