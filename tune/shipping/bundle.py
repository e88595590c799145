"""Checks a trainable and packs it for other processes."""

from __future__ import annotations

import functools
import re
import sys
import types
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import cloudpickle
import msgspec

from tune.core.errors import ConfigError
from tune.shipping import log_setup
from tune.shipping.context import CONTEXT_FILE, ScriptContext
from tune.shipping.imported import Evidence, ImportedObjects
from tune.shipping.introspection import closure_of, defaults_of, globals_in
from tune.shipping.libraries import Place, classify, is_importable
from tune.shipping.packing import PARAMETERS_FILE, TRAINABLE_FILE, Parcel, StandIn, pack
from tune.shipping.sources import named_paths, needed
from tune.shipping.wrappers import Wrapped, imported_names, name_of
from tune.space.domains import Choice, as_domain
from tune.space.paths import children
from tune.space.space import Space
from tune.storage.files import Files

_Reads = Mapping[Place, Collection[tuple[Any, ...]]]

_DEEPEST_BLAME = 8
_DOTTED_NAME = re.compile(r"[^\W\d]\w*([.:]\w+)+")


class Bundle(msgspec.Struct, frozen=True):
    """The pickled trainable and its data, and the context that they need."""

    parcels: dict[str, Parcel]
    context: ScriptContext

    def files(self) -> Files:
        """What is stored of it, which must be for the owner alone."""
        parcels = {name: parcel.chunks() for name, parcel in self.parcels.items()}
        return {**parcels, CONTEXT_FILE: [self.context.pickled()]}


def bundle(trainable: Wrapped, space: Space, read: _Reads, writes: Evidence) -> Bundle:
    """Packs a trainable. Raises ConfigError, naming the variable at fault, if something cannot be sent.

    `read` and `writes` are what the run's fingerprint has learnt of the variables in the user's modules.
    """
    imported = ImportedObjects(writes)
    parcels = [
        _packed_trainable(trainable, imported, read),
        _packed(trainable.parameters, "with_parameters"),
        _packed(values := _values_in(space.tree), "config"),
    ]
    libraries, own = classify(module for parcel in parcels for module in parcel.modules)
    # A module that was loaded from a file off the path cannot be imported by a worker, so it is sent whole.
    registered = cloudpickle.list_registry_pickle_by_value()
    if unreachable := [name for name in own if name not in registered and not is_importable(name)]:
        for name in unreachable:
            cloudpickle.register_pickle_by_value(sys.modules[name])
        return bundle(trainable, space, read, writes)
    codes = [code for parcel in parcels for code in parcel.codes]
    sources = needed(
        [*own, *_dotted_names([values, imported_names(trainable.target)])],
        codes,
        named_paths(trainable.target),
    )
    context = ScriptContext(
        sources, tuple(libraries), log_setup.capture(), tuple(imported.changes), trainable.workers
    )
    return Bundle({TRAINABLE_FILE: parcels[0], PARAMETERS_FILE: parcels[1]}, context)


def _packed_trainable(trainable: Wrapped, imported: ImportedObjects, read: _Reads) -> Parcel:
    parcel = _packed(trainable.target, name_of(trainable), imported.find)
    importable = set(filter(is_importable, {module for module, _ in read}))
    imported.compare(parcel, {place: ways for place, ways in read.items() if place[0] in importable})
    if not imported.found and not imported.changes:
        return parcel
    return _packed(trainable.target, name_of(trainable), imported.stand_in, imported.with_changes)


def _dotted_names(values: Any) -> Iterator[str]:
    """Text such as `models.Net`, from which a library may import one of the user's modules."""
    if isinstance(values, dict | list):
        for _, value in children(values):
            yield from _dotted_names(value)
    elif isinstance(values, str) and (found := _DOTTED_NAME.fullmatch(values)):
        yield found[0].partition(":")[0]


def _values_in(tree: Any) -> Any:
    """What trials may be sent of a space: constants and options, but no functions that compute values."""
    if (domain := as_domain(tree)) is not None:
        listed = isinstance(domain, Choice) and not isinstance(domain.categories, range)
        return [_values_in(option) for option in domain.args[0]] if listed else None
    return (
        {key: _values_in(item) for key, item in children(tree)} if type(tree) in (dict, list, tuple) else tree
    )


def _packed(
    value: Any, name: str, stand_in: StandIn | None = None, wrap: Callable[[Any], Any] | None = None
) -> Parcel:
    try:
        return pack(wrap(value) if wrap else value, share_memory=True, stand_in=stand_in)
    except Exception as error:
        trail, culprit = _blame(value, [name], set(), stand_in)
        raise ConfigError(
            f"Cannot send {' -> '.join(trail)} (a {type(culprit).__name__}) to a trial's process: {error}. "
            'Create it inside the trainable instead, or run with executor="inline".'
        ) from None


def _blame(value: Any, trail: list[str], seen: set[int], stand_in: StandIn | None) -> tuple[list[str], Any]:
    """The way to the innermost part of `value` that cannot be pickled."""
    seen.add(id(value))
    for name, part in _parts(value) if len(trail) < _DEEPEST_BLAME else ():
        if id(part) in seen:
            continue
        is_variable = isinstance(value, types.FunctionType)
        sent = stand_in(value, name.split("'")[1], part) if stand_in and is_variable else part
        try:
            pack(sent, share_memory=True, stand_in=stand_in)
        except Exception:
            return _blame(part, [*trail, name], seen, stand_in)
    return trail, value


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, types.FunctionType):
        used = globals_in(value.__code__)
        yield from (
            (f"global variable {name!r}", part) for name, part in value.__globals__.items() if name in used
        )
        yield from ((f"variable {name!r}", part) for name, part in closure_of(value).items())
        yield from ((f"default of {name!r}", part) for name, part in defaults_of(value).items())
    elif isinstance(value, functools.partial):
        yield name_of(value), value.func
        yield from (
            (f"argument {key!r}", part) for key, part in (*enumerate(value.args), *value.keywords.items())
        )
    elif isinstance(value, types.MethodType):
        yield "self", value.__self__
    elif isinstance(value, dict | list | tuple):
        yield from ((repr(key), part) for key, part in children(value))
    else:
        attributes = getattr(value, "__dict__", {})
        yield from (
            (f"attribute {name!r}", part)
            for name, part in attributes.items()
            if name not in ("__dict__", "__weakref__", "_abc_impl")
        )
