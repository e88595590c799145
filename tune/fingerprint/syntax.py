"""What a piece of Python says, without its comments and layout, and which names it uses."""

from __future__ import annotations

import ast
import hashlib
from collections import defaultdict
from collections.abc import Container
from typing import Any

from tune.shipping.introspection import Import, imports_in, walk

Step = str | tuple[Any]
"""`.epochs` is `"epochs"`, and `["epochs"]` is `("epochs",)`."""
Access = tuple[Step, ...]
"""The steps that are taken from a name."""

FOR_THE_CONFIG = ", which the config holds or uses"
"""Ends the names of the parts that come and go with the options of a choice."""

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_WITHOUT_EFFECT = frozenset({"annotation", "returns", "type_comment", "type_ignores", "kind", "ctx"})
_MUTATORS = frozenset({"add", "append", "appendleft", "clear", "extend", "insert", "setdefault", "update"})


def digest_of(*texts: object) -> str:
    """A short digest of the texts, in their order."""
    return hashlib.blake2b(ascii(texts).encode(), digest_size=8).hexdigest()


def digest_of_syntax(tree: Any, without: Container[ast.AST] = ()) -> str:
    """The same for any comments, docstrings, annotations, layout and version of Python."""
    words: list[str] = []
    pending = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, list):
            words.append(str(len(item)))
            pending += item
        elif isinstance(item, ast.Constant):
            words.append(hex(item.value) if type(item.value) is int else repr(item.value))
        elif isinstance(item, ast.AST):
            words.append(type(item).__name__)
            for name in item._fields:
                value = None if name in _WITHOUT_EFFECT else getattr(item, name, None)
                if isinstance(value, list):
                    value = [each for each in value if not _is_idle(each) and each not in without] or None
                if value is not None:
                    pending += value, name
        else:
            words.append(str(item))
    return digest_of(words)


def _is_idle(node: object) -> bool:
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


class Uses:
    """What the code in these trees does with names, whatever their scope. Annotations use nothing."""

    def __init__(self, *trees: ast.AST, without: Container[ast.AST] = ()) -> None:
        self.read: defaultdict[str, set[Access]] = defaultdict(set)
        self.stored: defaultdict[str, set[Access]] = defaultdict(set)
        """What is assigned to or deleted."""
        self.written: set[str] = set()
        """Names that are bound, or whose value is changed in place."""
        self.written_attributes: set[str] = set()
        self.declared_global: set[str] = set()
        self.calls: list[ast.Call] = []
        self.imports: list[Import] = []
        pending = list(trees)
        while pending:
            if (node := pending.pop()) not in without:
                pending += self._note(node)

    @property
    def called(self) -> set[str]:
        """The last name before each call's brackets."""
        return set(map(callee, self.calls))

    def accesses(self, name: str) -> list[Access]:
        """What is read of the name."""
        return shortest(self.read.get(name, set()))

    def _note(self, node: ast.AST) -> list[ast.AST]:
        """Returns those of the node's children that are yet to be looked at."""
        is_stored = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        # An attribute of `self` hides the class's, and leaves that as it is.
        if is_stored and not (isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "self"):
            self._note_written(node)
        name, access = steps_of(node)
        if name:
            (self.stored if is_stored else self.read)[name].add(access)
            return []
        match node:
            case ast.Import() | ast.ImportFrom():
                self.imports += imports_in(node)
            case ast.Global(names):
                self.declared_global.update(names)
            case ast.AugAssign(target):
                self._note_read(target)
            case ast.Call():
                self.calls.append(node)
        match node:
            case ast.Call(ast.Attribute(owner, method)) if method in _MUTATORS:
                self._note_written(owner)
            case ast.Call(ast.Attribute(owner, "get"), [ast.Constant(key), *rest], []) if steps_of(owner)[0]:
                self._note_read(owner, (key,))  # `settings.get("epochs", 3)` reads one key.
                return [*rest]
        annotation = getattr(node, "annotation", getattr(node, "returns", None))
        return [child for child in ast.iter_child_nodes(node) if child is not annotation]

    def _note_read(self, node: ast.AST, *further: Step) -> None:
        name, access = steps_of(node)
        if name:
            self.read[name].add((*access, *further))

    def _note_written(self, node: ast.AST) -> None:
        match node:
            case ast.Subscript(owner):
                self._note_written(owner)
            case ast.Name(name):
                self.written.add(name)
            case ast.Attribute(_, name):
                self.written_attributes.add(name)


def shortest(found: set[Access]) -> list[Access]:
    """Without those that go on from another."""
    return sorted(
        (each for each in found if not any(each[:end] in found for end in range(len(each)))), key=repr
    )


def steps_of(node: ast.AST, later: Access = ()) -> tuple[str, Access]:
    """The variable that an expression starts from, or "", and the attributes and constant keys after it."""
    match node:
        case ast.Attribute(owner, name):
            return steps_of(owner, (name, *later))
        case ast.Subscript(owner, ast.Constant(key)):
            return steps_of(owner, ((key,), *later))
    return getattr(node, "id", ""), later


def texts_in(tree: ast.AST) -> list[str]:
    """Its strings, in their order."""
    constants = (node.value for node in walk([tree], _is_idle) if isinstance(node, ast.Constant))
    return [value for value in constants if isinstance(value, str)]


def callee(call: ast.Call) -> str:
    """The last name before its brackets."""
    return getattr(call.func, "attr", getattr(call.func, "id", ""))
