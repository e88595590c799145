"""Reads search spaces and single values from nodes."""

from __future__ import annotations

import difflib
import inspect
import re
import warnings
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from tune.core.errors import ConfigError, did_you_mean
from tune.space.constructors import CONSTRUCTORS, sample_from
from tune.space.domains import Domain
from tune.space.tree import holds_domain
from tune.spec.named import refuse_unknown
from tune.specfile import references
from tune.specfile.expression import Expression
from tune.specfile.nodes import Mistakes, Node
from tune.specfile.scalars import as_flag, as_number

COMPUTED = ("eval", "sample_from")
LISTED = ("choice", "grid_search")
PLUG_INS = ("scheduler", "search_alg", "executor")
SPACES = ("hyperparam_mutations", "space")
"""The arguments of plug-ins that are written as a config is."""

_SQUEEZED = {name.replace("_", ""): name for name in CONSTRUCTORS} | {"grid": "grid_search"}
del _SQUEEZED["rounded"]  # It is a plain word, and close to others that constants are called by.
_PYTHON_CALL = re.compile(rf"(?:tune\.)?({'|'.join(CONSTRUCTORS)})\(\[?(.*?)\]?\)")
_OTHER_TUNERS_KEYS = (
    {"low", "high"},
    {"min", "max"},
    {"lower", "upper"},
    {"values"},
    {"choices"},
    {"_value"},
)


@dataclass(frozen=True)
class NotLoaded:
    """Stands for the user's own object in a dry run."""

    reference: str
    space: Any = field(default=None, compare=False)
    """For a searcher, the `space` that it was given."""

    def __call__(self, *_: Any) -> NotLoaded:
        return self

    def __repr__(self) -> str:
        return f"<{self.reference}>"


def domain_key(node: Node) -> str | None:
    """The name of the domain or the expression that a node spells."""
    if not node.is_mapping or node.is_literal or len(node.value) != 1:
        return None
    ((key, inner),) = node.value.items()
    is_setting = key == "eval" and (inner.has_children or isinstance(inner.value, bool))
    if key == "rounded":
        parts = (inner.value.values() if inner.is_mapping else inner.value) if inner.has_children else ()
        is_setting = not any(part.is_mapping or isinstance(part.value, Domain) for part in parts)
    return key if (key in CONSTRUCTORS or key == "eval") and not is_setting else None


@dataclass
class ValueReader:
    """Serves one experiment. After a mistake it goes on, with None for the value."""

    mistakes: Mistakes
    imports: bool
    """False in a dry run."""
    settings: dict[str, Any] = field(default_factory=dict)
    """What expressions see of `spec`, besides `config`."""
    config: dict[str, Any] = field(default_factory=dict)
    places: dict[str, Node] = field(default_factory=dict)
    """Where each domain stands, by its parameter's name."""
    lookalikes: dict[str, Node] = field(default_factory=dict)
    """Constants that are written as other tuners write a domain."""
    _expressions: list[tuple[Node, Expression]] = field(default_factory=list)

    def load(self, node: Node) -> Any:
        """The object that a node names, or `NotLoaded` in a dry run."""
        if node.source.is_python and not isinstance(node.value, str):
            return node.plain()
        if not references.is_reference(node.value):
            raise ConfigError(f"{node.plain()!r} must name Python code, as file.py:name or module:name.")
        return references.load(node.value, node.source.folder) if self.imports else NotLoaded(node.value)

    def parameters(self, node: Node, prefix: str = "") -> dict[Any, Any]:
        """A mapping whose keys are names, even one that is also a domain's."""
        for key, child in node.value.items():
            if (
                child.spelling == ""
                and child.value is None
                and (isinstance(key, int | float) or ":" in str(key))
            ):
                self.mistakes.add(
                    child,
                    f"{key!r} stands alone as a key. Write `name: value` with a space, "
                    "a range in [brackets], and decimals with a point.",
                )
        return {key: self.space(child, f"{prefix}{key}") for key, child in node.value.items()}

    def space(self, node: Node, name: str) -> Any:
        """The part of a search space under `name`: a domain, a constant, or a tree of those."""
        if node.is_literal or not (node.has_children or isinstance(node.value, str)):
            return node.plain()
        with self.mistakes.at(node, f"{name}: "):
            if (key := domain_key(node)) is not None:
                self.places.setdefault(name, node)
                return self._domain(key, node.value[key], name)
            if node.spelling and (call := _PYTHON_CALL.fullmatch(node.spelling)):
                raise ConfigError(f"In a file, this domain is written {{{call[1]}: [{call[2]}]}}.")
            if node.is_mapping:
                _refuse_near_miss(node)
                if any(keys <= node.value.keys() for keys in _OTHER_TUNERS_KEYS):
                    self.lookalikes.setdefault(name, node)
                return self.parameters(node, f"{name}/")
            return node.rebuilt(lambda item: self.space(item, name))
        return None

    def _domain(self, key: str, given: Node, name: str) -> Any:
        if key in COMPUTED:
            is_function = references.is_reference(given.value) or callable(given.value)
            return sample_from(self.load(given) if is_function else self.expression(given))
        make = CONSTRUCTORS[key]
        is_weighted = key == "choice" and given.is_mapping and "categories" in given.value
        if key in LISTED and not is_weighted:
            if not given.is_list and not given.source.is_python:
                raise ConfigError(f"{key} needs a list of options, as in {{{key}: [a, b]}}.")
            return make(given.rebuilt(lambda option: self.space(option, name)))
        signature = inspect.signature(make)
        before = len(self.mistakes)
        values = given.rebuilt(
            lambda item: self.space(item, name) if item.has_children else as_number(item.value)
        )
        if len(self.mistakes) > before:
            return None
        if isinstance(values, dict):
            refuse_unknown(values, signature.parameters, key)
        try:
            bound = signature.bind(**values) if isinstance(values, dict) else signature.bind(*values or ())
        except TypeError:
            bound = None
        # A base only by name: as a third number, it is more likely a step or a decimal comma.
        if bound is None or isinstance(values, str) or ("base" in bound.arguments and given.is_list):
            names = ", ".join(name for name in signature.parameters if name != "base")
            raise ConfigError(f"{key} is written {{{key}: [{names}]}}, not with {values!r}.")
        return make(*bound.args, **bound.kwargs)

    def expression(self, node: Node) -> Expression:
        """The expression in a node. The names that it reads are checked later, by `check_expressions`."""
        if node.has_children or node.value is None:
            raise ConfigError("An expression is text. Put quotes around one that begins with a bracket.")
        expression = Expression(str(node.value), self.settings)
        self._expressions.append((node, expression))
        return expression

    def warn_of_lookalikes(self) -> None:
        """Beside a real domain, they are taken to be meant as constants."""
        if self.lookalikes and not self.places:
            name, node = next(iter(self.lookalikes.items()))
            warnings.warn(
                f"{node.place}: {name} is a constant, and the config has no domain. To search it, write one "
                "such as {uniform: [0, 1]} or {choice: [a, b]}.",
                stacklevel=1,
            )

    def check_expressions(self) -> None:
        """Looks for the names that they read, once the config is known."""
        for node, expression in self._expressions:
            for names in expression.reads:
                holder: Any = {**self.settings, "config": self.config}
                for depth, name in enumerate(names):
                    if isinstance(holder, dict) and name not in holder:
                        owner = ".".join(["spec", *names[:depth]])
                        self.mistakes.add(node, f"{owner} has no {name!r}.{did_you_mean(name, holder)}")
                    holder = holder.get(name) if isinstance(holder, dict) else None

    def fixed(self, node: Node) -> Any:
        """A value outside the config: the same for all trials, though it may be an expression."""
        if (key := domain_key(node)) is None:
            return node.rebuilt(self.fixed)
        if key not in COMPUTED:
            raise ConfigError(
                f"{key} is for parameters, under config. To vary this, write several experiments."
            )
        if self.varies(expression := self.expression(node.value[key])):
            raise ConfigError(
                f"This is one value for all trials, but {expression.text!r} differs between them."
            )
        try:
            return expression.given(self.config)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise ConfigError(
                str(error) if isinstance(error, ConfigError) else f"eval failed: {error}."
            ) from None

    def varies(self, expression: Expression) -> bool:
        """Whether it reads a parameter that is searched."""
        try:
            expression.given(_Constants(self.config))
        except Exception as error:  # Any other is reported by whoever evaluates it next.
            return isinstance(error, _Searched)
        return False

    def typed(self, node: Node, *, takes_flag: bool = False, takes_text: bool = False) -> Any:
        """As `fixed`, but `yes` may be a flag, and a number is text or a quoted one a number, as wanted."""
        if node.has_children and domain_key(node) is None:
            return node.rebuilt(partial(self.typed, takes_flag=takes_flag, takes_text=takes_text))
        value = self.fixed(node)
        if takes_flag and isinstance(flag := as_flag(value), bool):
            return flag
        if takes_text:
            return node.spelling if node.spelling and value is not None else value
        return as_number(value)


class _Searched(Exception):
    """An expression has read a parameter that differs between trials."""


class _Constants(dict[Any, Any]):
    def __getitem__(self, key: Any) -> Any:
        value = super().__getitem__(key)
        if isinstance(value, dict):
            return _Constants(value)
        if holds_domain(value):
            raise _Searched
        return value


def _refuse_near_miss(node: Node) -> None:
    """A misspelt domain would pass for a constant, and every trial would get the same value."""
    for key, inner in node.value.items():
        others = set(node.value) - {key}
        if key in CONSTRUCTORS and inner.is_list and others and others <= {"q", "base", "step", "log"}:
            raise ConfigError(
                f"A domain is a mapping's only key, and {key} has {others.pop()!r} beside it. "
                "Its name says how it draws, as in {quniform: [0, 1, 0.1]} or {loguniform: [1e-4, 1]}."
            )
    if len(node.value) != 1:
        return
    ((key, inner),) = node.value.items()
    word = re.sub(r"^tune\.|[-_ ]", "", str(key).lower())
    if isinstance(inner.value, str) and "spec." in inner.value:
        close = difflib.get_close_matches(word, COMPUTED, n=1)
    elif inner.is_list or (inner.is_mapping and {"lower", "upper", "sd"} & set(inner.value)):
        close = [_SQUEEZED[name] for name in difflib.get_close_matches(word, _SQUEEZED, n=1, cutoff=0.8)]
    else:
        return
    if close:
        escape = "" if node.source.is_python else " For a constant, put !literal before it."
        raise ConfigError(f"There is no domain {key!r}. Did you mean {close[0]!r}?{escape}")
