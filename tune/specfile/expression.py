"""`eval` in experiment files: a small part of Python's expressions, interpreted here and never run."""

from __future__ import annotations

import ast
import importlib
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence, ValuesView
from dataclasses import dataclass, field
from functools import cache
from types import CodeType
from typing import Any, TypeGuard

from tune.core.errors import ConfigError, did_you_mean, near_miss_hint
from tune.space.constructors import CONSTRUCTORS
from tune.space.domains import Domain
from tune.space.values import native

_LONGEST_TEXT = 1000
_MOST_ITEMS = 100_000
_MOST_BITS = 4096

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_SYNTAX = (
    *_OPERATORS,
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.And, ast.Or, ast.Compare, ast.IfExp, ast.Load),
    *(ast.Constant, ast.List, ast.Tuple, ast.Dict, ast.Subscript, ast.Slice, ast.keyword),
)


def _range(*bounds: int) -> range:
    if len(numbers := range(*bounds)) > _MOST_ITEMS:
        raise OverflowError("the range is too long")
    return numbers


def _sum(numbers: Iterable[Any], start: Any = 0) -> Any:
    if isinstance(start, Sequence):  # Each partial sum would be copied.
        raise TypeError("sum adds numbers only; join lists with +")
    return sum(numbers, start)


def _round(number: float, digits: int | None = None) -> float:
    return round(number, digits and max(digits, -400))


def _draw(module: str, name: str, arguments: int) -> Callable[..., Any]:
    """One value from a global generator, which is seeded for each config. There is no `size`."""

    def draw(*given: Any) -> Any:
        if len(given) > arguments:
            raise TypeError(f"{name} draws one value here, so it takes no size")
        return native(getattr(importlib.import_module(module), name)(*given))

    return draw


_MATH = ("sqrt", "exp", "log", "log2", "log10", "floor", "ceil")
_DRAWS = {"uniform": 2, "randint": 2, "choice": 1, "random": 0}
_DOMAINS = {name: make for name, make in CONSTRUCTORS.items() if name != "sample_from"}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (abs, min, max, len)},
    "sum": _sum,
    "int": int,
    "float": float,
    "bool": bool,
    "str": str,
    "range": _range,
    "round": _round,
    **{f"{prefix}{name}": getattr(math, name) for name in _MATH for prefix in ("", "math.", "np.")},
    **{f"{prefix}{name}": make for name, make in _DOMAINS.items() for prefix in ("", "tune.")},
    **{f"random.{name}": _draw("random", name, count) for name, count in (_DRAWS | {"gauss": 2}).items()},
    **{
        f"np.random.{name}": _draw("numpy.random", name, count)
        for name, count in (_DRAWS | {"normal": 2, "rand": 0}).items()
    },
}


@dataclass(frozen=True)
class Expression:
    """A `sample_from` function. Making one refuses whatever is not allowed."""

    text: str
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """What `spec` has besides `config`."""

    def __post_init__(self) -> None:
        _parsed(self.text)
        if "np.random" in self.text:
            importlib.import_module("numpy")  # Its generator is seeded only if it is loaded.

    @property
    def __code__(self) -> CodeType:
        """Never run: the names in it tell the space whether this can return a grid."""
        return compile(ast.Expression(_parsed(self.text)), "<eval>", "eval")

    @property
    def reads(self) -> list[list[str]]:
        """The names that follow each `spec`, as far as they are written with dots."""
        chains = (_dotted(node).split(".") for node in ast.walk(_parsed(self.text)))
        return [chain[1:] for chain in chains if chain[0] == "spec" and len(chain) > 1]

    def __call__(self, spec: Any) -> Any:
        return self.given(spec.config)

    def given(self, config: Mapping[str, Any]) -> Any:
        """Its value for a config."""
        return _Interpreter({**self.settings, "config": config}).value(_parsed(self.text))


@cache
def _parsed(text: str) -> ast.expr:
    if len(text) > _LONGEST_TEXT:
        raise ConfigError(
            f"An expression has at most {_LONGEST_TEXT} characters. Use sample_from: file.py:name."
        )
    try:
        tree = ast.parse(f"({text.strip()}\n)", mode="eval").body
        _check(tree)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ConfigError(f"{text!r} is not an expression ({getattr(error, 'msg', 'too deep')}).") from None
    return tree


def _dotted(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_dotted(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def _check(node: ast.AST) -> None:
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Call):
        if (name := _dotted(node.func)) not in _FUNCTIONS:
            raise ConfigError(
                f"An expression cannot call {ast.unparse(node.func)}.{near_miss_hint(name, _FUNCTIONS)} "
                "For any Python, use sample_from: file.py:name."
            )
        children.remove(node.func)
    elif isinstance(node, ast.Name):
        if node.id != "spec":
            raise ConfigError(f"An expression has no name {node.id!r}. A parameter is spec.config.{node.id}.")
    elif isinstance(node, ast.Attribute):
        if node.attr.startswith("__"):
            raise ConfigError(
                f"An expression cannot read {node.attr}. It reads parameters: spec.config.name."
            )
    elif not isinstance(node, _SYNTAX) or None in getattr(node, "keys", ()):
        raise ConfigError(
            f"An expression cannot contain {ast.unparse(node) or type(node).__name__!r}. It has arithmetic, "
            "comparisons, `a if test else b` and a few functions. For more, use sample_from: file.py:name."
        )
    for child in children:
        _check(child)


def _size(value: Any, room: int = _MOST_ITEMS) -> int:
    """Counts nested items, and gives up beyond `room`."""
    if isinstance(value, str | bytes | range):
        return len(value) or 1
    if isinstance(value, int):
        return 1 + value.bit_length() // 64
    size = 1
    items = value.args if isinstance(value, Domain) else value.values() if type(value) is dict else value
    for item in items if isinstance(items, list | tuple | ValuesView) else ():
        if (size := size + _size(item, room - size)) > room:
            break
    return size


def _binary(kind: type, left: Any, right: Any) -> Any:
    if kind is ast.Pow and isinstance(left, int) and isinstance(right, int):
        is_too_big = (abs(left).bit_length() - 1) * right > _MOST_BITS
    elif kind is ast.Mult and isinstance(left, Sequence) != isinstance(right, Sequence):
        items, times = (left, right) if isinstance(left, Sequence) else (right, left)
        is_too_big = _size(items) * times > _MOST_ITEMS
    elif kind is ast.Mult and isinstance(left, int) and isinstance(right, int):
        is_too_big = left.bit_length() + right.bit_length() > 2 * _MOST_BITS
    elif kind is ast.Mod and isinstance(left, str | bytes):
        raise TypeError("% does not format text here; join it with + and str()")
    else:
        is_too_big = False
    if is_too_big:
        raise OverflowError("the result is too large")
    return _OPERATORS[kind](left, right)


@dataclass
class _Interpreter:
    _spec: Mapping[str, Any]
    _room: int = 3 * _MOST_ITEMS
    """How many more items all of its steps may make."""

    def _counted(self, made: Any) -> Any:
        """Steps that are each allowed could double a value again and again."""
        self._room -= (size := _size(made, _MOST_ITEMS + 1))
        if size > _MOST_ITEMS + 1 or self._room < 0:
            raise OverflowError("the result is too large")
        return made

    def value(self, node: ast.expr | None) -> Any:
        match node:
            case None | ast.Constant():
                return node and node.value
            case ast.Name():
                return self._spec
            case ast.Attribute():
                return _entry(self.value(node.value), node.attr, node.value)
            case ast.Subscript():
                holder = self.value(node.value)
                key = self.value(node.slice)
                return _entry(holder, key, node.value) if isinstance(holder, Mapping) else holder[key]
            case ast.Slice():
                return slice(*map(self.value, (node.lower, node.upper, node.step)))
            case ast.List() | ast.Tuple():
                return self._counted(
                    (list if isinstance(node, ast.List) else tuple)(map(self.value, node.elts))
                )
            case ast.Dict():
                pairs = zip(map(self.value, node.keys), map(self.value, node.values), strict=True)
                return self._counted(dict(pairs))
        return self._computed(node)

    def _computed(self, node: ast.expr) -> Any:
        match node:
            case ast.BinOp():
                return self._counted(_binary(type(node.op), self.value(node.left), self.value(node.right)))
            case ast.UnaryOp():
                return _OPERATORS[type(node.op)](self.value(node.operand))
            case ast.IfExp():
                return self.value(node.body if self.value(node.test) else node.orelse)
            case ast.BoolOp():
                for part in node.values:
                    if bool(value := self.value(part)) == isinstance(node.op, ast.Or):
                        break
                return value
            case ast.Compare():
                values = [self.value(part) for part in (node.left, *node.comparators)]
                pairs = zip(node.ops, values, values[1:], strict=False)
                return all(_OPERATORS[type(test)](left, right) for test, left, right in pairs)
        assert isinstance(node, ast.Call)
        made = self._call(node)
        if isinstance(made, Domain):
            return made
        return self._counted(list(made) if isinstance(made, range) else made)

    def _call(self, node: ast.Call) -> Any:
        function = _FUNCTIONS[_dotted(node.func)]
        keywords = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        # A domain takes a range as it is, so that a draw from it costs nothing.
        is_domain = function in _DOMAINS.values()
        arguments = [
            self._call(part) if is_domain and _is_range(part) else self.value(part) for part in node.args
        ]
        return function(*arguments, **keywords)


def _is_range(node: ast.expr) -> TypeGuard[ast.Call]:
    return isinstance(node, ast.Call) and _dotted(node.func) == "range"


def _entry(holder: Any, key: Any, written: ast.expr) -> Any:
    """A dot only ever looks up a key, so no object's attributes can be reached."""
    if not isinstance(holder, Mapping):
        raise ConfigError(f"{ast.unparse(written)} is a single value, so it has no {key!r}.")
    if key not in list(holder):
        raise ConfigError(f"{ast.unparse(written)} has no {key!r}.{did_you_mean(key, holder)}")
    return holder[key]
