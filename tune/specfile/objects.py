"""Builds the schedulers, searchers, executors, stoppers and callbacks that a file describes."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_type_hints

from tune.core.errors import ConfigError, TuneError
from tune.core.stopper import Stopper, reaches, tightest
from tune.executors._registry import EXECUTORS
from tune.search._registry import SEARCHERS
from tune.spec.named import construct, load_reference, reference_for, refuse_unknown_arguments
from tune.spec.options import STOPPERS, parse_option
from tune.specfile import references
from tune.specfile.nodes import Node
from tune.specfile.values import SPACES, NotLoaded, ValueReader
from tune.stopper import CombinedStopper, FunctionStopper

_ADAPTERS = ("bayesopt", "hyperopt", "nevergrad", "optuna", "skopt")
_NOT_BUILT_IN_A_DRY_RUN = {
    *(EXECUTORS[name] for name in ("local", "inline", "ray")),
    *(SEARCHERS[name] for name in _ADAPTERS),
}
"""These look at the machine, or import another library."""


def read_object(reader: ValueReader, node: Node, option: str, registry: Mapping[str, str]) -> Any:
    """From a name, or from a mapping with the name as `type`. None after a mistake."""
    if node.source.is_python and not node.is_mapping and not isinstance(node.value, str):
        return node.plain()
    given: dict[Any, Node] = dict(node.value) if node.is_mapping else {"type": node}
    if "type" not in given:
        example = next((key for key in given if key in registry), next(iter(registry), "file.py:Class"))
        raise ConfigError(f"{option} needs a type, with its arguments beside it: {{type: {example}, ...}}.")
    named = given.pop("type")
    with reader.mistakes.at(named):
        reference = reference_for(option, str(named.plain()), registry)
        factory = reader.load(named) if references.is_reference(named.value) else load_reference(reference)
        if isinstance(factory, NotLoaded) or (not given and not isinstance(factory, type)):
            return factory
        return build(
            reader, node, factory, given, is_wanted=reader.imports or reference not in _NOT_BUILT_IN_A_DRY_RUN
        )
    return None


def build(
    reader: ValueReader, node: Node, factory: Any, given: Mapping[Any, Node], *, is_wanted: bool = True
) -> Any:
    """Calls `factory` with those arguments. None after a mistake, and `NotLoaded` unless it is wanted."""
    if not callable(factory):
        raise ConfigError(f"This is already a {type(factory).__name__}, so it takes no arguments.")
    before = len(reader.mistakes)
    arguments = {}
    types = _parameter_types(factory)
    for name, child in given.items():
        with reader.mistakes.at(child):
            refuse_unknown_arguments([name], factory)
            arguments[name] = _argument(reader, child, name, types.get(name))
    if not is_wanted:
        return NotLoaded(factory.__name__, arguments.get("space"))
    try:
        built = construct(factory, arguments)
    except Exception as error:
        message = str(error) if isinstance(error, TuneError) else f"{factory.__name__} failed: {error!r}"
        blamed = error.option if isinstance(error, TuneError) else None
        if blamed in arguments or len(reader.mistakes) == before:  # Else it may follow from another mistake.
            reader.mistakes.add(given.get(blamed, node), message)
    return built if len(reader.mistakes) == before else None


def _parameter_types(factory: Any) -> dict[str, str]:
    """Each parameter's annotation, or else the type of its default, as text and with aliases spelt out."""
    types = {
        name: type(parameter.default) if parameter.annotation is parameter.empty else parameter.annotation
        for name, parameter in inspect.signature(factory).parameters.items()
    }
    with suppress(NameError, TypeError, AttributeError):  # It names what only type checkers import.
        types |= get_type_hints(factory.__init__ if inspect.isclass(factory) else factory)
    return {name: str(each) for name, each in types.items()}


def _argument(reader: ValueReader, node: Node, name: str, annotation: str | None) -> Any:
    """Reads a constructor's argument as its annotation asks."""
    if annotation is None or node.value is None:
        return reader.fixed(node)
    wanted = set(re.findall(r"\w+", annotation.replace("[str,", "[")))  # A mapping's keys aside.
    if name in SPACES and node.is_mapping:
        return reader.parameters(node)
    if "SearchAlgorithm" in wanted:
        return read_object(reader, node, "search_alg", SEARCHERS)
    if "Callable" in wanted and references.is_reference(node.value):
        return reader.load(node)
    if name == "hyperparam_bounds" or (wanted & {"bool", "int", "float"} and "str" not in wanted):
        value = reader.typed(node, takes_flag="bool" in wanted)
        is_whole = (
            "int" in wanted and "float" not in wanted and isinstance(value, float) and value.is_integer()
        )
        return int(value) if is_whole else value
    value = reader.fixed(node)
    return references.paths_from(node.source.folder, value) if "Path" in annotation else value


@dataclass
class _Limits(Stopper):
    """A mapping of limits, among other stoppers."""

    limits: dict[str, float]

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return reaches(result, self.limits)

    def _limits(self) -> dict[str, float]:
        return self.limits

    def _watched_keys(self) -> list[Any]:
        return list(self.limits)


def read_stop(reader: ValueReader, node: Node) -> Any:
    """The option `stop`: a mapping of limits, a stopper, a function, or a list of those."""
    if node.is_list:
        return _combined(reader, node)
    if not node.is_mapping or ("type" in node.value and isinstance(node.value["type"].value, str)):
        if isinstance(node.value, int | float):
            raise ConfigError(f"stop needs the result to watch: {{training_iteration: {node.value}}}.")
        return read_object(reader, node, "stopper", STOPPERS)
    limits: dict[str, float] = {}
    for key, child in node.value.items():
        with reader.mistakes.at(child):
            limits |= parse_option("stop", {key: reader.typed(child)})
    return limits


def _combined(reader: ValueReader, node: Node) -> Any:
    parts: list[Any] = []
    for child in node.value:
        with reader.mistakes.at(child):
            part = read_stop(reader, child)
            parts.append(part if isinstance(part, NotLoaded) else parse_option("stop", part))
    if all(isinstance(part, dict) for part in parts):
        return tightest(*parts)
    stoppers = (_Limits(part) if isinstance(part, dict) else part for part in parts)
    return CombinedStopper(
        *(each if isinstance(each, Stopper) else FunctionStopper(each) for each in stoppers)
    )
