"""RLlib's algorithms as trainables. Every run asks this file, so it imports RLlib only to use it."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from tune.core.errors import ConfigError, did_you_mean

__all__ = ["register_env"]

_NAMES = frozenset({"APPO", "BC", "CQL", "DQN", "DreamerV3", "IMPALA", "IQL", "MARWIL", "PPO", "SAC"})
_FORMER_NAMES = frozenset(
    {"A2C", "A3C", "APEX", "APEX_DDPG", "ARS", "DDPG", "DDPPO", "ES", "MADDPG", "PG", "QMIX", "R2D2", "TD3"}
)


def require_rllib(wanted: str) -> None:
    from tune.integration._reporting import needing

    with needing(f"RLlib, for {wanted}", '"ray[rllib]" torch'):
        importlib.import_module("ray.rllib")


def register_env(name: str, env_creator: Callable[[Any], Any]) -> None:
    """Lets an algorithm's `env` be this name. `env_creator` gets the `env_config`."""
    require_rllib("register_env")
    sys.modules["ray.tune.registry"].register_env(name, env_creator)  # RLlib has loaded it, and looks there.


def is_algorithm(target: Any) -> bool:
    if isinstance(target, str):
        return target in _NAMES or target in _FORMER_NAMES
    module = sys.modules.get("ray.rllib.algorithms.algorithm")
    return module is not None and isinstance(target, type) and issubclass(target, module.Algorithm)


def trainable_for(algorithm: Any) -> Any:
    """A `Trainable` subclass for an algorithm's name or class."""
    require_rllib(f"the algorithm {getattr(algorithm, '__name__', algorithm)}")
    from ray.rllib.algorithms.registry import ALGORITHMS

    from tune.integration._algorithm import AlgorithmTrainable, registrations

    if isinstance(algorithm, str):
        if algorithm not in ALGORITHMS:
            raise ConfigError(f"The installed RLlib does not have {algorithm}.{did_you_mean('', ALGORITHMS)}")
        algorithm = ALGORITHMS[algorithm]()[0]
    members = {"algorithm_class": algorithm, "registered": registrations()}
    return type(algorithm.__name__, (AlgorithmTrainable,), members)


def as_dict(config: Any) -> Any:
    """An `AlgorithmConfig` as a search space."""
    return config.to_dict() if hasattr(config, "to_dict") else config


def resources_for(trainable: Any, executor: Any) -> Callable[[dict[str, Any]], dict[str, float]]:
    """What RLlib asks for, but no more CPUs than this machine has: its processes can share them."""
    from tune.executors import LocalExecutor
    from tune.integration._algorithm import resources_needed
    from tune.spec.options import parse_option

    executor = parse_option("executor", executor)
    most = executor.capacity({"cpu": 1}).trials if isinstance(executor, LocalExecutor) else None
    return functools.partial(resources_needed, trainable.algorithm_class, most)
