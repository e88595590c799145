"""An experiment's options, from the JSON that a client has sent. They are data, and of a bounded cost."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

from tune.core.answers import RefusedError
from tune.core.errors import ConfigError, did_you_mean
from tune.core.policy import listed
from tune.server import limits
from tune.server.files import check_exists, folder_named
from tune.service.opening import refuse_other_options
from tune.space.constructors import CONSTRUCTORS
from tune.space.domains import Domain, as_domain
from tune.space.grid import grid_size
from tune.space.paths import children
from tune.space.values import native
from tune.spec.data import SEARCH_OPTIONS, decoded_options
from tune.spec.kinds import REFERENCE
from tune.spec.options import OPTIONS
from tune.specfile.nodes import Mistakes, Node, Source, node_of
from tune.specfile.values import COMPUTED, SPACES, ValueReader, domain_key

OPTIONS_EXAMPLE = {"config": {"lr": {"loguniform": [1e-4, 1e-1]}}, "metric": "loss", "mode": "min"}

_PLUG_INS = ("search_alg", "scheduler", "stop")
_OF_THE_USERS_SCALE = (
    *(*SPACES, "hyperparam_bounds", "points_to_evaluate", "evaluated_rewards", "metric_threshold", "std"),
    *("seed", "random_state", "random_state_seed"),
)
_LENGTHS_OF_TRAINING = (
    *("max_t", "max_iter", "grace_period", "timeout", "budget"),
    *("perturbation_interval", "burn_in_period", "min_time_slice"),
)
_LEAST = dict.fromkeys(_LENGTHS_OF_TRAINING, limits.SHORTEST_TRAINING) | {
    "reduction_factor": limits.LEAST_REDUCTION_FACTOR
}
_NEVERGRAD_OPTIMIZERS = ("OnePlusOne", "TwoPointsDE", "DE", "CMA", "PSO", "TBPSA", "RandomSearch")
"""Some of its hundreds of others start processes, or write files."""


def options_from(data: dict[str, Any], storage: str, *, is_encoded: bool) -> dict[str, Any]:
    """Raises TuneError for anything that is code or a path, or that would take minutes or gigabytes.

    Args:
        is_encoded: Whether domains are written only with `$domain`, so that `{"choice": [1]}` is a constant.
    """
    if "name" in data:
        raise ConfigError("The experiment's name is in the path. Leave it out of the body.")
    refuse_other_options(data)
    options = decoded_options(data)
    _check_size(options)
    if not is_encoded:
        options = {name: _with_domains(name, value) for name, value in options.items()}
    _check_space(options)
    _check_repeats(options)
    for name in _PLUG_INS:
        if isinstance(settings := options.get(name), dict) and "type" in settings:
            _check_settings(name, settings)
    if options.get("warm_start") is not None:
        options["warm_start"] = _folders_of(options["warm_start"], storage)
    return options


class _DataReader(ValueReader):
    def load(self, node: Node) -> NoReturn:
        raise ConfigError("A server takes data only, and eval and sample_from are code.")

    def expression(self, node: Node) -> NoReturn:
        self.load(node)


def _with_domains(name: str, value: Any) -> Any:
    """Reads the spelling of experiment files, such as `{"uniform": [0, 1]}`."""
    if not isinstance(value, dict):
        return value
    if name in _PLUG_INS:
        return {key: _with_domains(key, item) if key in SPACES else item for key, item in value.items()}
    if name not in ("config", *SPACES):
        return value
    node = _spelt(node_of(value, Source(name, "", is_python=True)))
    if (key := domain_key(node)) and node.value[key].is_list:
        raise ConfigError(f'{key} needs a parameter\'s name above it, as in {{"lr": {{"{key}": [...]}}}}.')
    reader = _DataReader(Mistakes(), imports=False)
    space = reader.parameters(node)
    reader.mistakes.raise_if_any()
    if reader.lookalikes and not reader.places:
        raise ConfigError(
            f"{next(iter(reader.lookalikes))} would be a constant, and {name} has no domain. To search it, "
            'write one such as {"uniform": [0, 1]} or {"choice": ["a", "b"]}.'
        )
    return space


def _spelt(node: Node) -> Node:
    """By its spelling, a domain that is written as a call in Python is noticed."""
    node.spelling = node.value if isinstance(node.value, str) else None
    node.rebuilt(_spelt)
    return node


def _within(value: Any) -> Iterator[Any]:
    """The value, and all that it holds."""
    waiting = [value]
    while waiting:
        yield (value := waiting.pop())
        waiting.extend(value.args if isinstance(value, Domain) else (child for _, child in children(value)))


def _beyond(what: str, limit: float) -> ConfigError:
    return ConfigError(f"{what} is beyond a server's limit of {limit:,}.")


def _check_size(options: dict[str, Any]) -> None:
    if sum(1 for _ in _within(options)) > limits.MOST_VALUES:
        raise _beyond("The number of values in the options", limits.MOST_VALUES)
    for name in ("metric", "constraints", "warm_start"):
        if isinstance(value := options.get(name), list | tuple) and len(value) > limits.MOST_REPEATS:
            raise _beyond(f"The length of {name}", limits.MOST_REPEATS)


def _check_space(options: dict[str, Any]) -> None:
    if sum(as_domain(value) is not None for value in _within(options)) > limits.MOST_PARAMETERS:
        raise _beyond("The number of parameters", limits.MOST_PARAMETERS)
    config = options.get("config")
    values = sum(1 for _ in _within(config))
    if values > limits.MOST_VALUES_TO_EXPAND and grid_size(config) is None:
        raise _beyond(
            "The number of values in a config with a grid within a choice", limits.MOST_VALUES_TO_EXPAND
        )
    searcher = options.get("search_alg")
    points = searcher.get("points_to_evaluate") if isinstance(searcher, dict) else None
    if isinstance(points, list | tuple) and len(points) * values > 10 * limits.MOST_VALUES:
        raise _beyond("For this config, the length of points_to_evaluate", 10 * limits.MOST_VALUES // values)


def _check_repeats(options: dict[str, Any]) -> None:
    for name in ("seeds_per_config", "confirm"):
        _check_numbers(name, options.get(name), limits.MOST_REPEATS)
    _check_numbers("num_samples", options.get("num_samples"), 10**9)


def _check_numbers(name: str, value: Any, limit: float) -> None:
    for each in _within(value):
        numbers = each.flat if hasattr(each, "flat") else [each]
        if any(isinstance(number, int | float) and abs(number) > limit for number in map(native, numbers)):
            raise _beyond(name, limit)


def _check_settings(option: str, settings: dict[Any, Any]) -> None:
    for name, value in settings.items():
        if name in _OF_THE_USERS_SCALE or (name == "max_t" and value == float("inf")):
            continue
        if isinstance(value, dict):
            _check_settings(option, value)
        else:
            limit = limits.LONGEST_TRAINING if name in _LENGTHS_OF_TRAINING else limits.LARGEST_SETTING
            _check_numbers(f"{option}'s {name}", value, limit)
        least = _LEAST.get(name, 0)
        if isinstance(number := native(value), float) and 0 < number < least:
            raise _beyond(f"{option}'s {name}", least)
    optimizer = settings.get("optimizer")
    if isinstance(optimizer, str) and optimizer not in _NEVERGRAD_OPTIMIZERS:
        raise ConfigError(f"A server does not run that optimizer.{did_you_mean('', _NEVERGRAD_OPTIMIZERS)}")


def _folders_of(names: Any, storage: str) -> list[str]:
    names = listed(names) if isinstance(names, str | list | tuple) else [names]
    if not all(isinstance(name, str) for name in names):
        raise ConfigError("warm_start lists the names of experiments in the server's folder.")
    folders = [folder_named(storage, name) for name in names]
    for folder in folders:
        try:
            check_exists(folder)
        except RefusedError:
            raise ConfigError(
                f"warm_start names {folder.name!r}, and the server has no such experiment."
            ) from None
    return [folder.path for folder in folders]


def options_schema() -> dict[str, Any]:
    """For the OpenAPI document: the options' own schemas, less the ways in which a file names code."""
    kinds = ", ".join(name for name in CONSTRUCTORS if name not in COMPUTED)
    properties = {}
    for name, option in OPTIONS.items():
        if name in SEARCH_OPTIONS and not name.endswith("_creator"):
            properties[name] = {
                "anyOf": [_for_data(option.kind.schema), {"type": "null"}],
                "description": option.doc,
            }
    properties["config"]["description"] = f'Constants, and domains such as {{"uniform": [0, 1]}}: {kinds}.'
    properties["warm_start"]["description"] = "The names of this server's experiments to learn from."
    return {"type": "object", "properties": properties, "additionalProperties": False}


def _for_data(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_for_data(each) for each in schema if each != REFERENCE]
    return {key: _for_data(each) for key, each in schema.items()} if isinstance(schema, dict) else schema
