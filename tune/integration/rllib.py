"""RLlib's algorithms as trainables. `tune.registry` loads this file, so it imports RLlib only to use it."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tune.core.errors import ConfigError, did_you_mean, needing
from tune.shipping.wrappers import Wrapped

__all__ = ["register_env"]


def require_rllib(user: str) -> None:
    """Imports RLlib, or says what to install. `user` is what needs it."""
    with needing(user, "RLlib", '"ray[rllib]" torch'):
        importlib.import_module("ray.rllib")


def register_env(name: str, env_creator: Callable[[Any], Any]) -> None:
    """Registers an environment for RLlib's algorithms.

    Args:
        name: What a config's `env` calls it.
        env_creator: Makes the environment, given the config's `env_config`.
    """
    require_rllib("register_env")
    sys.modules["ray.tune.registry"].register_env(name, env_creator)  # RLlib has loaded it, and looks there.


def adapted(algorithm: Wrapped, options: Mapping[str, Any]) -> tuple[Wrapped, dict[str, Any]]:
    """The trainable and the options that run an algorithm, whose config may be an `AlgorithmConfig`."""
    if algorithm.workers is not None:
        raise ConfigError(
            "RLlib starts its own workers. Leave ours out, and set num_env_runners or num_learners in config."
        )
    target = trainable_for(algorithm.target)
    resources = algorithm.resources
    if resources is None and options.get("resources_per_trial") is None:
        resources = _resources_for(target, options.get("executor"))
    config: Any = options.get("config")
    space = config.to_dict() if hasattr(config, "to_dict") else config
    return Wrapped(target, algorithm.parameters, resources), {**options, "config": space}


def trainable_for(algorithm: Any) -> Any:
    """A `Trainable` subclass for an algorithm's name or class."""
    require_rllib(f"The algorithm {getattr(algorithm, '__name__', algorithm)}")
    from ray.rllib.algorithms.registry import ALGORITHMS

    from tune.integration._algorithm import AlgorithmTrainable, registrations

    if isinstance(algorithm, str):
        if algorithm not in ALGORITHMS:
            raise ConfigError(f"The installed RLlib does not have {algorithm}.{did_you_mean('', ALGORITHMS)}")
        algorithm = ALGORITHMS[algorithm]()[0]
    members = {"algorithm_class": algorithm, "registered": registrations()}
    return type(algorithm.__name__, (AlgorithmTrainable,), members)


def _resources_for(trainable: Any, executor: Any) -> Callable[[dict[str, Any]], dict[str, float]]:
    """What RLlib asks for, but no more CPUs than this machine has: its processes can share them."""
    from tune.executors import LocalExecutor
    from tune.integration._algorithm import resources_needed
    from tune.spec.options import parse_option

    executor = parse_option("executor", executor)
    most = executor.capacity({"cpu": 1}).trials if isinstance(executor, LocalExecutor) else None
    return functools.partial(resources_needed, trainable.algorithm_class, most)
