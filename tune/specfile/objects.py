"""Builds the schedulers, searchers, executors, stoppers and callbacks that a file describes."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tune.core.errors import ConfigError, TuneError
from tune.core.stopper import Stopper, reaches, tightest
from tune.executors._registry import EXECUTORS
from tune.search._registry import SEARCHERS
from tune.spec.named import construct, load_reference, reference_for, refuse_unknown
from tune.spec.options import STOPPERS, parse_option
from tune.specfile import references
from tune.specfile.nodes import Node
from tune.specfile.values import NotLoaded, ValueReader, as_flag, as_number

_SPACES = ("hyperparam_mutations", "space")
_ADAPTERS = ("bayesopt", "hyperopt", "nevergrad", "optuna", "skopt")
_NOT_BUILT_IN_A_DRY_RUN = {*EXECUTORS.values(), *(SEARCHERS[name] for name in _ADAPTERS)}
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
        if references.is_reference(named.value):
            factory, reference = reader.load(named), named.value
        else:
            factory = load_reference(reference := reference_for(option, str(named.plain()), registry))
        if isinstance(factory, NotLoaded) or (not given and not isinstance(factory, type)):
            return factory
        return build(
            reader, node, factory, given, is_wanted=reader.imports or reference not in _NOT_BUILT_IN_A_DRY_RUN
        )
    return None


def build(
    reader: ValueReader, node: Node, factory: Any, given: Mapping[Any, Node], *, is_wanted: bool = True
) -> Any:
    if not callable(factory):
        raise ConfigError(f"This is already a {type(factory).__name__}, so it takes no arguments.")
    before, arguments = len(reader.mistakes), {}
    parameters = inspect.signature(factory).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    for name, child in given.items():
        with reader.mistakes.at(child):
            if not takes_any:
                refuse_unknown([name], parameters, factory.__name__)
            arguments[name] = _argument(reader, child, parameters.get(name))
    if not is_wanted:
        return NotLoaded(factory.__name__, arguments.get("space"))
    try:
        built = construct(factory, arguments)
    except Exception as error:
        message = str(error) if isinstance(error, TuneError) else f"{factory.__name__} failed: {error!r}"
        blamed = min((name for name in arguments if name in message), key=message.find, default=None)
        if blamed or len(reader.mistakes) == before:
            reader.mistakes.add(given.get(blamed, node), message)
    return built if len(reader.mistakes) == before else None


def _argument(reader: ValueReader, node: Node, parameter: inspect.Parameter | None) -> Any:
    """The constructor's annotation, or else its default, says how to read it."""
    if parameter is None or node.value is None:
        return reader.fixed(node)
    has_annotation = parameter.annotation is not parameter.empty
    wanted = str(parameter.annotation) if has_annotation else type(parameter.default).__name__
    if parameter.name in _SPACES and node.is_mapping:
        return reader.parameters(node)
    if "SearchAlgorithm" in wanted:
        return read_object(reader, node, "search_alg", SEARCHERS)
    if "Callable" in wanted and references.is_reference(node.value):
        return reader.load(node)
    value = reader.fixed(node)
    if isinstance(value, str) and ("Path" in wanted or "Folder" in wanted):
        return references.path_from(node.source.folder, value)
    if parameter.name == "hyperparam_bounds" or "float]" in wanted:
        return _numbers(value)
    if "str" in wanted:
        return value
    value = as_flag(value) if "bool" in wanted else value
    value = as_number(value) if "int" in wanted or "float" in wanted else value
    is_whole = "int" in wanted and "float" not in wanted and isinstance(value, float) and value.is_integer()
    return int(value) if is_whole else value


def _numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _numbers(item) for key, item in value.items()}
    return [_numbers(item) for item in value] if isinstance(value, list) else as_number(value)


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
    if node.is_list:
        return _combined(reader, node)
    if not node.is_mapping or ("type" in node.value and isinstance(node.value["type"].value, str)):
        if isinstance(node.value, int | float):
            raise ConfigError(f"stop needs the result to watch: {{training_iteration: {node.value}}}.")
        return read_object(reader, node, "stopper", STOPPERS)
    limits: dict[str, float] = {}
    for key, child in node.value.items():
        with reader.mistakes.at(child):
            limits |= parse_option("stop", {key: as_number(reader.fixed(child))})
    return limits


def _combined(reader: ValueReader, node: Node) -> Any:
    from tune.stopper import CombinedStopper, FunctionStopper

    parts: list[Any] = []
    for child in node.value:
        with reader.mistakes.at(child):
            part = read_stop(reader, child)
            parts.append(part if isinstance(part, NotLoaded) else parse_option("stop", part))
    if all(isinstance(part, dict) for part in parts):
        return tightest(*parts)
    stoppers = (
        _Limits(part)
        if isinstance(part, dict)
        else part
        if isinstance(part, Stopper)
        else FunctionStopper(part)
        for part in parts
    )
    return CombinedStopper(*stoppers)
