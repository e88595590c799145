"""The functions that users write search spaces with, and their checks."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tune.space.domains import Choice, Continuous, Domain, Function, Grid, Normal, SpaceError, Stepped
from tune.space.values import fingerprint, native


def uniform(lower: float, upper: float) -> Domain:
    """A float between `lower` and `upper`."""
    args = _range("uniform", lower, upper)
    return Continuous("uniform", args, *args, log=False)


def loguniform(lower: float, upper: float, base: float = 10) -> Domain:
    """A float between `lower` and `upper`, even on a log scale. Every `base` gives the same distribution."""
    args = _range("loguniform", lower, upper, base=base)
    return Continuous("loguniform", args, *args, log=True)


def quniform(lower: float, upper: float, q: float) -> Domain:
    """A float multiple of `q` from `lower` to `upper`, both included."""
    args = _range("quniform", lower, upper, q)
    return Stepped("quniform", args, *args, log=False, integer=False)


def qloguniform(lower: float, upper: float, q: float, base: float = 10) -> Domain:
    """Like `quniform`, even on a log scale."""
    args = _range("qloguniform", lower, upper, q, base=base)
    return Stepped("qloguniform", args, *args, log=True, integer=False)


def randint(lower: int, upper: int) -> Domain:
    """An int from `lower` up to, and without, `upper`."""
    args = _range("randint", lower, upper)
    return Stepped("randint", args, args[0], args[1] - 1, 1, log=False, integer=True)


def lograndint(lower: int, upper: int, base: float = 10) -> Domain:
    """Like `randint`, even on a log scale."""
    args = _range("lograndint", lower, upper, base=base)
    return Stepped("lograndint", args, args[0], args[1] - 1, 1, log=True, integer=True)


def qrandint(lower: int, upper: int, q: int = 1) -> Domain:
    """An int multiple of `q` from `lower` to `upper`, both included."""
    args = _range("qrandint", lower, upper, q)
    return Stepped("qrandint", args, *args, log=False, integer=True)


def qlograndint(lower: int, upper: int, q: int = 1, base: float = 10) -> Domain:
    """Like `qrandint`, even on a log scale."""
    args = _range("qlograndint", lower, upper, q, base=base)
    return Stepped("qlograndint", args, *args, log=True, integer=True)


def randn(mean: float = 0.0, sd: float = 1.0) -> Domain:
    """A float from a normal distribution."""
    return _normal("randn", mean, sd)


def qrandn(mean: float, sd: float, q: float) -> Domain:
    """Like `randn`, rounded to a multiple of `q`."""
    return _normal("qrandn", mean, sd, q)


def choice(categories: Iterable[Any]) -> Domain:
    """One of the options, each as likely. Options may be any objects, and may hold further domains."""
    return Choice("choice", _options("choice", categories))


def grid_search(values: Iterable[Any]) -> Domain:
    """Every one of the values, `num_samples` times."""
    return Grid("grid_search", _options("grid_search", values))


def sample_from(func: Callable[..., Any]) -> Domain:
    """The value of `func(spec)`, where `spec.config` has the other parameters. It may return a domain."""
    if not callable(func):
        raise SpaceError(
            f"sample_from needs a function, such as lambda spec: spec.config.a * 2; got {func!r}."
        )
    return Function(func)


CONSTRUCTORS: dict[str, Callable[..., Domain]] = {
    "uniform": uniform,
    "loguniform": loguniform,
    "quniform": quniform,
    "qloguniform": qloguniform,
    "randint": randint,
    "lograndint": lograndint,
    "qrandint": qrandint,
    "qlograndint": qlograndint,
    "randn": randn,
    "qrandn": qrandn,
    "choice": choice,
    "grid_search": grid_search,
    "sample_from": sample_from,
}


def _call(kind: str, args: Sequence[Any]) -> str:
    return f"{kind}({', '.join(repr(native(arg)) for arg in args)})"


def _numbers(kind: str, args: Sequence[Any]) -> tuple[Any, ...]:
    numbers = tuple(native(arg) for arg in args)
    for number in numbers:
        if isinstance(number, bool) or not isinstance(number, int | float) or not math.isfinite(number):
            raise SpaceError(f"{_call(kind, args)} needs finite numbers, and {number!r} is not one.")
    if len(numbers) == 3 and numbers[2] <= 0:
        raise SpaceError(f"{_call(kind, args)} needs a step q above 0.")
    if not kind.endswith("int"):
        return numbers
    if any(number != int(number) for number in numbers):
        floats = kind.replace("randint", "uniform")
        raise SpaceError(f"{_call(kind, args)} needs whole numbers. For floats, use {floats}.")
    return tuple(int(number) for number in numbers)


def _range(kind: str, *args: Any, base: float = 10) -> tuple[Any, ...]:
    numbers = _numbers(kind, args)
    lower, upper, *step = numbers
    call = _call(kind, numbers)
    if lower > upper:
        raise SpaceError(
            f"{call} is reversed: the lower bound comes first. Write {_call(kind, (upper, lower, *step))}."
        )
    if lower == upper and not step:
        raise SpaceError(f"{call} is an empty range. Raise the upper bound, or write the constant {lower}.")
    if "log" in kind and lower <= 0:
        raise SpaceError(
            f"{call} is a log range, so its lower bound must be above 0. "
            f"Start at a small positive number, or use {kind.replace('log', '')}."
        )
    if not isinstance(native(base), int | float) or base <= 0 or base == 1:
        raise SpaceError(f"{call} has the base {base!r}; a logarithm's base is above 0 and not 1.")
    return numbers


def _normal(kind: str, *args: Any) -> Domain:
    numbers = _numbers(kind, args)
    mean, sd, *step = numbers
    if sd <= 0:
        raise SpaceError(f"{_call(kind, args)} needs a standard deviation above 0.")
    return Normal(kind, numbers, mean, sd, step[0] if step else None)


def _options(kind: str, options: Iterable[Any]) -> Sequence[Any]:
    if isinstance(options, str | bytes | Mapping) or not isinstance(options, Iterable):
        raise SpaceError(f"{kind} needs a list of options, such as {kind}([{options!r}, ...]).")
    if isinstance(options, set | frozenset):
        options = sorted(options, key=fingerprint)  # A set's order changes from process to process.
    listed: Sequence[Any] = options if isinstance(options, range) else [native(item) for item in options]
    if not listed:
        raise SpaceError(f"{kind}([]) is empty. Give it at least one option.")
    return listed
