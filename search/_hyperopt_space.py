"""Reads a space of `hp` expressions into our domains."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from tune.core.errors import ConfigError
from tune.search._foreign_domains import WeightedChoice, mapped
from tune.space import constructors
from tune.space.domains import Domain
from tune.space.tree import children, holds_domain, rebuilt

_PARAMETER = "hyperopt_param"
_ADVICE = "Search each parameter once, by itself, and compute the rest with tune.sample_from."


def translate(space: Any) -> Any:
    return _Reader().read(space)


class _Reader:
    def __init__(self) -> None:
        self._active: set[str] = set()

    def read(self, node: Any) -> Any:
        from hyperopt import pyll

        if isinstance(node, dict | list | tuple):
            return rebuilt(node, [self.read(item) for _, item in children(node)])
        if not isinstance(node, pyll.Apply):
            return node
        if node.name == "dict":
            return {key: self.read(item) for key, item in node.named_args}
        if node.name == "pos_args":
            return tuple(self.read(item) for item in node.pos_args)
        if not (leaves := list(dict.fromkeys(_leaves(node)))):
            return pyll.rec_eval(node)
        if len(leaves) > 1:
            raise ConfigError(
                f"One hyperopt expression combines {' and '.join(map(_label, leaves))}. {_ADVICE}"
            )
        domain, plain = (
            self._domain(leaves[0]),
            node.name in ("float", "int") and node.pos_args[0] is leaves[0],
        )
        if node is leaves[0] or plain:
            return domain
        if holds_domain(getattr(domain, "categories", None)):
            raise ConfigError(
                f"A hyperopt expression computes with the nested choice {_label(leaves[0])}. {_ADVICE}"
            )
        return mapped(_label(leaves[0]), domain, lambda value: pyll.rec_eval(node, memo={leaves[0]: value}))

    def _domain(self, leaf: Any) -> Domain:
        if (label := _label(leaf)) in self._active:
            raise ConfigError(f"The hyperopt parameter {label} is used in two places. {_ADVICE}")
        self._active.add(label)
        if leaf.name == _PARAMETER:
            return _numeric(label, leaf.pos_args[1])
        # Options exclude each other, so they may share a parameter.
        before, after, options = self._active, set(self._active), []
        for option in leaf.pos_args[1:]:
            self._active = set(before)
            options.append(self.read(option))
            after |= self._active
        self._active = after
        selector = leaf.pos_args[0].pos_args[1]
        if selector.name == "categorical":
            return WeightedChoice(options, self.read(selector.pos_args[0]))
        return constructors.choice(options)


def _leaves(node: Any) -> Iterator[Any]:
    if node.name == _PARAMETER or (node.name == "switch" and node.pos_args[0].name == _PARAMETER):
        yield node
    else:
        for item in node.inputs():
            yield from _leaves(item)


def _label(leaf: Any) -> str:
    return _label(leaf.pos_args[0]) if leaf.name == "switch" else repr(leaf.pos_args[0].obj)


def _numeric(label: str, draw: Any) -> Domain:
    from hyperopt import pyll

    if any(_leaves(draw)):
        raise ConfigError(f"The range of {label} depends on another hyperopt parameter. {_ADVICE}")
    names = ("mu", "sigma", "q") if "normal" in draw.name else ("low", "high", "q")
    given = dict(zip(names, draw.pos_args, strict=False)) | dict(draw.named_args)
    args = [pyll.rec_eval(given[name]) for name in names if name in given]
    match draw.name:
        case "randint":
            return constructors.randint(*([0, *args] if len(args) == 1 else args))
        case "uniform" | "quniform":
            return constructors.CONSTRUCTORS[draw.name](*args)
        case "loguniform" | "qloguniform":
            # Rounding undoes exp(log(x)), so that the bounds are those that were meant.
            bounds = [float(f"{math.exp(bound):.13g}") for bound in args[:2]]
            return constructors.CONSTRUCTORS[draw.name](*bounds, *args[2:])
        case "normal" | "qnormal":
            return constructors.CONSTRUCTORS[draw.name.replace("normal", "randn")](*args)
        case "lognormal":
            return mapped(label, constructors.randn(*args), math.exp)
        case "qlognormal":
            step = args[2]
            return mapped(
                label, constructors.randn(*args[:2]), lambda x: float(round(math.exp(x) / step) * step)
            )
    raise ConfigError(f"The hyperopt distribution {draw.name!r} of {label} is not supported.")
