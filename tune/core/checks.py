"""Checks users' settings against types, such as `Annotated[int, Meta(ge=1)]`.

msgspec does the checking, and gives the same types' JSON Schema. Whatever the setting, a numpy scalar counts
as its Python value, 3.0 is whole, 0 and 1 are flags, True is no number, and a number is finite.
"""

from __future__ import annotations

import functools
import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Annotated, Any, ParamSpec, TypeVar, get_args

import msgspec
from msgspec import Meta
from msgspec import inspect as described

from tune.core.errors import ConfigError, near_miss_hint
from tune.space.values import label, native

_Parameters = ParamSpec("_Parameters")
_Returned = TypeVar("_Returned")


def hint(sentence: str) -> Meta:
    """For `Annotated`: a sentence that follows the refusal, to say how to choose a value."""
    return Meta(extra={"hint": f" {sentence}"})


def wanted(words: str) -> Meta:
    """For `Annotated`: what follows "must be" in the refusal, in place of the words for the bounds."""
    return Meta(extra={"wanted": words})


def _as_seconds(value: Any) -> Any:
    return value.total_seconds() if hasattr(value, "total_seconds") else value


OR_INFINITE = Meta(extra={"is_infinity_allowed": True})
OR_TIMEDELTA = Meta(extra={"prepare": _as_seconds})

Flag = Annotated[bool, Meta()]
Text = Annotated[str, Meta(pattern=r"\S")]
Whole = Annotated[int, Meta(ge=0)]
Count = Annotated[int, Meta(ge=1)]
Number = Annotated[float, Meta()]
NonNegative = Annotated[float, Meta(ge=0)]
Positive = Annotated[float, Meta(gt=0)]
Probability = Annotated[float, Meta(ge=0, le=1)]
Seconds = Annotated[Positive, OR_TIMEDELTA, wanted("a number of seconds above 0")]


def refusal(name: str, expected: str, value: Any, advice: str = "") -> ConfigError:
    """The error for a bad setting: its name, what it must be, and what was given."""
    shown = repr(value) if isinstance(value, str) else label(value)
    return ConfigError(f"{name} must be {expected}, not {shown}.{advice}", option=name)


def checked(name: str, value: Any, kind: Any) -> Any:
    """`value` as a plain Python value of the type `kind`, or a ConfigError that calls it `name`.

    `kind` is a number, text, a flag, a `Literal` or a dict, or a union of those and None. Ints stay ints.
    """
    members, notes = _members(kind)
    tidy = _tidied(notes.get("prepare", native)(native(value)), {type(member) for member in members})
    with suppress(msgspec.ValidationError, UnicodeEncodeError):
        plain = msgspec.convert(tidy, kind)
        if not isinstance(plain, float) or math.isfinite(plain):
            return tidy if type(tidy) is int else plain
        if math.isinf(plain) and notes.get("is_infinity_allowed"):
            return plain
    words = [word for member in members for word in _words(member)]
    expected = notes.get("wanted") or " or ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
    choices = [
        choice for member in members for choice in getattr(member, "values", ()) if isinstance(choice, str)
    ]
    raise refusal(name, expected, value, notes.get("hint") or near_miss_hint(value, choices))


def checked_folders(name: str, value: Any) -> list[str]:
    """The paths of experiments, from one or several folders or analyses."""
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    given = value if several and not hasattr(value, "experiment_path") else [value]
    paths = [getattr(each, "experiment_path", each) for each in given]
    paths = [os.fspath(each) if isinstance(each, os.PathLike) else each for each in paths]
    if not all(isinstance(each, str) and each and "\0" not in each for each in paths):
        is_config = any(isinstance(each, Mapping) for each in paths)
        advice = " Configs to try first go in baseline, or in a searcher's points_to_evaluate." * is_config
        raise refusal(name, "the folder of an earlier experiment, or a list of them", value, advice)
    return sorted(paths) if isinstance(value, set | frozenset) else paths


def checks_arguments(function: Callable[_Parameters, _Returned]) -> Callable[_Parameters, _Returned]:
    """Passes each argument whose type is `Annotated`, or that or None, through `checked`."""

    @functools.wraps(function)
    def call(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Returned:
        kinds = _declared(function)
        positional: Any = list(args)
        for index, (name, kind) in enumerate(kinds.items()):
            if kind is not None and name in kwargs:
                kwargs[name] = checked(name, kwargs[name], kind)
            elif kind is not None and index < min(len(args), function.__code__.co_argcount):
                positional[index] = checked(name, args[index], kind)
        return function(*positional, **kwargs)

    return call


@functools.cache
def _declared(function: Callable[..., Any]) -> dict[str, Any]:
    """Each parameter's type, or None if it is not to be checked."""
    kinds: dict[str, Any] = dict.fromkeys(inspect.signature(function).parameters)
    for name in kinds.keys() & function.__annotations__.keys():
        kind = function.__annotations__[name]
        with suppress(NameError):  # It names what is imported for type checkers only.
            kind = eval(kind, function.__globals__) if isinstance(kind, str) else kind
        members = get_args(kind) if type(None) in get_args(kind) else [kind]
        if all(hasattr(member, "__metadata__") or member is type(None) for member in members):
            kinds[name] = kind
    return kinds


@functools.cache
def _members(kind: Any) -> tuple[list[described.Type], dict[str, Any]]:
    """The types that a union is of, and the notes that `Meta(extra=...)` left on any of them."""
    members = []
    notes: dict[str, Any] = {}
    waiting = [described.type_info(kind)]
    for each in waiting:
        if isinstance(each, described.Metadata):
            notes |= each.extra or {}
            waiting.append(each.type)
        elif isinstance(each, described.UnionType):
            waiting.extend(each.types)
        else:
            members.append(each)
    return members, notes


def _tidied(value: Any, members: set[type]) -> Any:
    if isinstance(value, Mapping):
        return dict(value)  # msgspec would miss an OrderedDict's order.
    if isinstance(value, str):
        return value.lower() if described.LiteralType in members else label(value)
    if described.BoolType in members and isinstance(value, int | float) and value in (0, 1):
        return bool(value)
    if isinstance(value, bool) and described.LiteralType in members:  # As in verbose=False.
        return int(value)
    if isinstance(value, float):
        return int(value) if value.is_integer() and described.FloatType not in members else float(value)
    return value


def _words(member: described.Type) -> list[str]:
    match member:
        case described.IntType(ge=least):
            return ["a whole number" if least is None else f"a whole number, {least} or more"]
        case described.FloatType():
            bounds = {"above": member.gt, "of at least": member.ge, "below": member.lt, "at most": member.le}
            said = [f" {words} {bound:g}" for words, bound in bounds.items() if bound is not None]
            return ["a number" + " and".join(said)]
        case described.LiteralType(values=values):
            return [repr(value) for value in values]
    return _PLAIN_WORDS[type(member)]


_PLAIN_WORDS: dict[type, list[str]] = {
    described.BoolType: ["True", "False"],
    described.StrType: ["text"],
    described.DictType: ["a dict"],
    described.NoneType: [],
}
