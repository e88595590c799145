"""What a piece of Python says, without its comments and layout, and which names it uses."""

from __future__ import annotations

import ast
import hashlib
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

from tune.space.constructors import CONSTRUCTORS

Access = tuple[str | tuple[Any], ...]
"""The steps taken from a name: `.epochs` is `"epochs"`, and `["epochs"]` is `("epochs",)`."""

FOR_THE_CONFIG = ", which the config holds or uses"
"""Ends the names of the parts that come and go with the options of a choice."""

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)

_WITHOUT_EFFECT = frozenset({"annotation", "returns", "type_comment", "type_ignores", "kind", "ctx"})
_MUTATORS = frozenset({"add", "append", "appendleft", "clear", "extend", "insert", "setdefault", "update"})
_LAUNCHERS = frozenset({"run", "run_experiments", "Tuner"})
_RANGES = frozenset({*CONSTRUCTORS, "grid_search", "sample_from"})


def digest_of(*texts: object) -> str:
    """A short digest of the texts, in their order."""
    return hashlib.blake2b(ascii(texts).encode(), digest_size=8).hexdigest()


def digest_of_syntax(tree: Any, without: Container[ast.AST] = ()) -> str:
    """The same for any comments, docstrings, annotations, layout and version of Python."""
    words: list[str] = []
    pending = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, ast.Constant):
            words.append(hex(item.value) if type(item.value) is int else repr(item.value))
        elif isinstance(item, ast.AST):
            words.append(type(item).__name__)
            for name, value in ast.iter_fields(item):
                if isinstance(value, list):
                    value = [each for each in value if not _is_idle(each) and each not in without]
                if name not in _WITHOUT_EFFECT and value not in (None, []):
                    pending += value, name
        elif isinstance(item, list):
            words.append(str(len(item)))
            pending += item
        else:
            words.append(str(item))
    return digest_of(words)


def _is_idle(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


@dataclass(frozen=True)
class Import:
    """One name that an import statement binds: to `module`, or to what `access` finds in it."""

    name: str
    module: str
    """With a relative import's dots."""
    access: Access
    loaded: Access
    """The way from `module` to the module that the statement runs."""


def imports_in(statement: ast.Import | ast.ImportFrom) -> Iterator[Import]:
    """Each name that the statement binds."""
    for alias in statement.names:
        if isinstance(statement, ast.ImportFrom):
            module = "." * statement.level + (statement.module or "")
            yield Import(alias.asname or alias.name, module, (alias.name,), ())
        else:
            top, *rest = alias.name.split(".")
            yield Import(alias.asname or top, top, tuple(rest) if alias.asname else (), tuple(rest))


@dataclass
class Uses:
    """What some code does with names, whatever their scope."""

    read: defaultdict[str, set[Access]] = field(default_factory=lambda: defaultdict(set))
    written: set[str] = field(default_factory=set)
    """Names that are bound, or whose value is changed in place."""
    written_attributes: set[str] = field(default_factory=set)
    stored: defaultdict[str, set[Access]] = field(default_factory=lambda: defaultdict(set))
    """What is assigned to or deleted."""
    declared_global: set[str] = field(default_factory=set)
    called: set[str] = field(default_factory=set)
    """The last name before each call's brackets."""
    imports: list[Import] = field(default_factory=list)
    imported_by_name: set[str] = field(default_factory=set)
    """What `import_module` is given, up to any part that is computed."""
    import_folders: list[ast.expr] = field(default_factory=list)
    """What is added to `sys.path`."""
    reads_arguments: bool = False
    """Whether it parses the script's command line."""

    def accesses(self, name: str) -> list[Access]:
        """What is read of the name."""
        return shortest(self.read.get(name, set()))


def shortest(found: set[Access]) -> list[Access]:
    """Without those that go on from another."""
    return sorted(
        (each for each in found if not any(each[:end] in found for end in range(len(each)))), key=repr
    )


def uses_in(*trees: ast.AST, without: Container[ast.AST] = ()) -> Uses:
    """Annotations use nothing."""
    uses, pending = Uses(), list(trees)
    while pending:
        if (node := pending.pop()) in without:
            continue
        _note_writing(node, uses)
        base, access = steps_of(node)
        if isinstance(node, ast.Import | ast.ImportFrom):
            uses.imports += imports_in(node)
        elif isinstance(node, ast.Global):
            uses.declared_global.update(node.names)
        elif isinstance(base, ast.Name):
            is_read = isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
            (uses.read if is_read else uses.stored)[base.id].add(access)
        else:
            if isinstance(node, ast.Call):
                _note_call(node, uses)
            if isinstance(node, ast.AugAssign) and isinstance(root := steps_of(node.target)[0], ast.Name):
                uses.read[root.id].add(steps_of(node.target)[1])
            if isinstance(node, ast.Call) and (looked_up := _looked_up(node)):
                uses.read[looked_up[0]].add(looked_up[1])
                pending += node.args[1:]
                continue
            if isinstance(node, ast.Call) and (imported := _imported_by(node)) is not None:
                uses.imported_by_name.add(imported)
            for name, value in ast.iter_fields(node):
                if name not in _WITHOUT_EFFECT:
                    children = value if isinstance(value, list) else [value]
                    pending += (child for child in children if isinstance(child, ast.AST))
    return uses


def steps_of(node: ast.AST) -> tuple[ast.AST, Access]:
    """What an expression starts from, and the attributes and constant keys that it takes from there."""
    steps: list[str | tuple[Any]] = []
    while True:
        if isinstance(node, ast.Attribute):
            steps.append(node.attr)
        elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            steps.append((node.slice.value,))
        else:
            return node, tuple(reversed(steps))
        node = node.value


def _looked_up(call: ast.Call) -> tuple[str, Access] | None:
    """`settings.get("epochs", 3)` reads one key."""
    base, access = steps_of(call.func)
    key = call.args[0] if call.args and not call.keywords else None
    if isinstance(base, ast.Name) and access[-1:] == ("get",) and isinstance(key, ast.Constant):
        return base.id, (*access[:-1], (key.value,))
    return None


def _note_call(call: ast.Call, uses: Uses) -> None:
    uses.called.add(callee(call))
    uses.reads_arguments |= callee(call) in ("parse_args", "parse_known_args") and not (
        call.args or call.keywords
    )
    match call:
        case ast.Call(ast.Attribute(ast.Attribute(ast.Name("sys"), "path"), "insert" | "append"), [*_, last]):
            uses.import_folders.append(last)


def texts_in(tree: ast.AST) -> list[str]:
    """Its strings, in their order."""
    if isinstance(tree, ast.Constant):
        return [tree.value] if isinstance(tree.value, str) else []
    return [text for child in ast.iter_child_nodes(tree) if not _is_idle(child) for text in texts_in(child)]


def callee(call: ast.Call) -> str:
    """The last name before its brackets."""
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def _imported_by(call: ast.Call) -> str | None:
    if callee(call) not in ("import_module", "__import__"):
        return None
    match call.args:
        case [ast.Constant(str(text)) | ast.JoinedStr([ast.Constant(str(text)), *_]), *_]:
            return text
        case [ast.BinOp(ast.Constant(str(text)), ast.Add()), *_]:
            return text
    return ""


def _note_writing(node: ast.AST, uses: Uses) -> None:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _MUTATORS:
        target = node.func.value
    elif isinstance(node, ast.expr) and isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "self":
            return  # It hides the class's attribute, and leaves it as it is.
        target = node
    else:
        return
    while isinstance(target, ast.Subscript):
        target = target.value
    if isinstance(target, ast.Name):
        uses.written.add(target.id)
    elif isinstance(target, ast.Attribute):
        uses.written_attributes.add(target.attr)


def _is_call_of(node: ast.AST | None, names: Container[str]) -> bool:
    match node:
        case ast.Call(func=ast.Attribute(value=ast.Name("tune") | ast.Attribute(attr="tune"), attr=name)):
            return name in names
        case ast.Call(func=ast.Name("Tuner")):
            return "Tuner" in names
    return False


def launches_in(tree: ast.AST) -> list[ast.Call]:
    """The calls that start a search."""
    return [node for node in ast.walk(tree) if isinstance(node, ast.Call) and _is_call_of(node, _LAUNCHERS)]


def describing_the_search(tree: ast.AST) -> set[ast.AST]:
    """The statements that start a search, or that write down its ranges."""

    def holds_ranges(node: ast.AST) -> bool:
        return isinstance(node, ast.Dict) and any(_is_call_of(value, _RANGES) for value in node.values)

    return {
        statement
        for statement in ast.walk(tree)
        if isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr | ast.Return)
        and any(holds_ranges(node) or _is_call_of(node, _LAUNCHERS) for node in ast.walk(statement))
    }
