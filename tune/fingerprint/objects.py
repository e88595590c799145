"""Looks into live objects, and runs none of the user's code to do so."""

from __future__ import annotations

import functools
import random
import re
import types
from collections.abc import Collection, Iterator
from typing import Any

from tune.fingerprint.syntax import Access, Step
from tune.shipping.libraries import Place, is_own, source_file, value_at

MISSING: Any = type("Missing", (), {})()
CODE = (type, types.FunctionType, types.ModuleType)


def step_into(value: Any, step: Step) -> Any:
    """An attribute or an item, or else `MISSING`."""
    kind = type(value)
    if not isinstance(step, str):
        return dict.get(value, step[0], MISSING) if issubclass(kind, dict) else MISSING
    if issubclass(kind, types.ModuleType) and not is_own(value.__name__):
        return MISSING
    if issubclass(kind, type):
        inner = vars(value).get(step, MISSING) if is_own(value.__module__) else MISSING
        return MISSING if is_descriptor(inner) else inner
    if any(is_descriptor(vars(base).get(step)) for base in kind.__mro__):
        return MISSING
    try:
        return object.__getattribute__(value, "__dict__").get(step, MISSING)
    except AttributeError:
        return MISSING


def values_on(value: Any, access: Access) -> list[Any]:
    """The value and what each step leads to, as far as the steps can be followed."""
    inner = step_into(value, access[0]) if access else MISSING
    return [value] if inner is MISSING else [value, *values_on(inner, access[1:])]


def places_on(value: Any, access: Access) -> Iterator[tuple[Place, Access]]:
    """The variables of the user's modules and classes that the steps pass, each with the steps after it."""
    for index, (owner, step) in enumerate(zip(values_on(value, access), access, strict=False)):
        if isinstance(step, str) and (place := place_in(owner, step)):
            yield place, access[index + 1 :]


def place_in(owner: Any, name: str) -> Place | None:
    """None unless the owner is a module of the user's, or a class in one, that has this variable."""
    if issubclass(type(owner), types.ModuleType):
        place = owner.__name__, name
    elif issubclass(type(owner), type):
        place = owner.__module__, f"{owner.__qualname__}.{name}"
    else:
        return None
    is_theirs = place[0] != "__main__" and is_own(place[0]) and source_file(place[0])
    return place if is_theirs and name[:2] != "__" and value_at(place, MISSING) is not MISSING else None


def narrowed(name: str, value: Any, access: Access, written: Collection[str]) -> tuple[str, Any]:
    """Only what is read of a value, with its name: `args.epochs` must not bring in `args.num_samples`.

    It stops at a class's attribute that trials have `written`, and at what only running code could tell.
    """
    for step in access:
        if isinstance(value, type) and step in written:
            break
        inner = step_into(value, step)
        if isinstance(step, str) and is_plain_object(value):
            if inner is MISSING and (members := inherited(value, step)):
                if step in written or any(is_descriptor(m) and not is_own_function(m) for m in members):
                    break
                inner = members[0] if len(members) == 1 else members
            elif is_cached(type(value), step, inner):
                inner = None
        elif inner is MISSING and (isinstance(step, str) or not isinstance(value, dict)):
            break
        name += f".{step}" if isinstance(step, str) else f"[{step[0]!r}]"
        value = inner
    return name, value


def is_plain_object(value: Any) -> bool:
    """Whether it is a set of attributes to which only the user's code gives a meaning, as `args` is."""
    kind = type(value)
    if kind is types.SimpleNamespace or derives_from(kind, "argparse.Namespace"):
        return True
    bases = [base for base in kind.__mro__[:-1] if base.__module__ not in ("abc", "typing")]
    special = {"__getattr__", "__getattribute__", "__slots__"}
    return bool(bases) and all(is_own(base.__module__) and special.isdisjoint(vars(base)) for base in bases)


def derives_from(kind: type, *prefixes: str) -> bool:
    """Whether its full name, or that of a base, starts so. That needs no library to be imported."""
    return any(f"{base.__module__}.{base.__name__}".startswith(prefixes) for base in kind.__mro__)


def inherited(value: Any, step: Step) -> list[Any]:
    """What a plain object's classes have under this name. A property is given as its function."""
    bases = type(value).__mro__ if isinstance(step, str) and is_plain_object(value) else ()
    return [_getter_of(vars(base)[str(step)]) for base in bases if step in vars(base)]


def _getter_of(member: Any) -> Any:
    if type(member) is property:
        return member.fget
    return member.func if type(member) is functools.cached_property else member


def is_cached(kind: type, name: object, value: object) -> bool:
    """Whether this attribute of an instance only holds what has been computed."""
    return isinstance(name, str) and (
        any(isinstance(vars(base).get(name), functools.cached_property) for base in kind.__mro__)
        or (isinstance(value, dict) and re.fullmatch(r"\w*(cache|memo)", name) is not None)
    )


def is_descriptor(value: Any) -> bool:
    """Whether, in a class, it is a method or a property and not data."""
    return hasattr(type(value), "__get__")


def is_generator(value: Any) -> bool:
    """Whether it draws random numbers. Its state is no data, since trials and the script advance it."""
    return issubclass(type(value), random.Random) or str(type(value).__module__).startswith("numpy.random")


def is_own_function(value: Any) -> bool:
    """By its globals, since a decorator may have given it another's `__module__`."""
    return isinstance(value, types.FunctionType) and is_own(value.__globals__.get("__name__"))
