"""Trains an RLlib algorithm inside a trial."""

from __future__ import annotations

import functools
import logging
import sys
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar
from unittest import mock

from tune.core.errors import TuneError
from tune.core.result import ADDED_FIELDS, lookup
from tune.integration._private_ray import private_ray
from tune.space.values import copy_containers
from tune.worker.session import get_context
from tune.worker.trainable import Trainable

_FORMER_KEYS = {
    "episode_reward_mean": "env_runners/episode_return_mean",
    "episode_reward_min": "env_runners/episode_return_min",
    "episode_reward_max": "env_runners/episode_return_max",
    "episode_len_mean": "env_runners/episode_len_mean",
    "timesteps_total": "num_env_steps_sampled_lifetime",
}


class AlgorithmTrainable(Trainable):
    """Runs `algorithm_class` on a Ray of its own. `rllib.trainable_for` makes a subclass for each."""

    algorithm_class: ClassVar[Any]
    registered: ClassVar[dict[tuple[str, str], Any]]
    """The environments and models that the driver had registered with RLlib."""

    def setup(self, config: dict[str, Any]) -> None:
        context = get_context()
        settings = copy_containers(config)
        if settings.get("seed") is None:
            settings["seed"] = context.seed % 2**30  # RLlib adds each runner's number to it.
        with ExitStack() as stack:
            stack.enter_context(private_ray(_request(self.algorithm_class, settings)))
            for (category, name), value in self.registered.items():
                _registry().register(category, name, value)
            with (
                # Or each algorithm would leave an empty folder in ~/ray_results.
                mock.patch.object(
                    sys.modules["ray.tune.trainable.trainable"],
                    "DEFAULT_STORAGE_PATH",
                    context.trial_dir,
                    create=True,
                ),
                _explaining_dead_runners(settings.get("env")),
            ):
                self.algorithm = self.algorithm_class(config=settings)
            stack.callback(self.algorithm.stop)
            self._endings = stack.pop_all()

    def step(self) -> dict[str, Any]:
        result = {key: value for key, value in self.algorithm.train().items() if key not in ADDED_FIELDS}
        former = {old: lookup(result, new) for old, new in _FORMER_KEYS.items()}
        return {key: value for key, value in former.items() if value is not None} | result

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        self.algorithm.save_checkpoint(checkpoint_dir)

    def load_checkpoint(self, checkpoint: str) -> None:
        if self.algorithm.learner_group is not None:
            self.algorithm.load_checkpoint(checkpoint)
            self.algorithm.learner_group.foreach_learner(_apply_configured_rates)
            return
        # RLlib's old API stack, where a policy's state includes its whole config.
        configs = self.algorithm.env_runner.foreach_policy(lambda policy, name: (name, policy.config))
        self.algorithm.load_checkpoint(checkpoint)
        self.algorithm.env_runner_group.foreach_policy(functools.partial(_apply_config, dict(configs)))

    def cleanup(self) -> None:
        self._endings.close()


def _apply_configured_rates(learner: Any) -> None:
    """An optimizer's state includes its learning rate, which would undo a mutation of it."""
    for optimizer, schedule in learner._optimizer_lr_schedules.items():
        if not schedule.use_schedule:
            learner._set_optimizer_lr(optimizer, schedule.get_current_value())


def _apply_config(configs: dict[str, Any], policy: Any, name: str) -> None:
    then = policy.config
    now = policy.config = configs.get(name, then)
    if now["lr"] != then["lr"] and not now.get("lr_schedule"):
        for optimizer in getattr(policy, "_optimizers", ()):
            for group in optimizer.param_groups:
                if group["lr"] == then["lr"]:  # Some algorithms have optimizers with other rates.
                    group["lr"] = now["lr"]


def _registry() -> Any:
    return sys.modules["ray.tune.registry"]._global_registry


def registrations() -> dict[tuple[str, str], Any]:
    """The environments and models that this process has registered with RLlib, by category and name."""
    registry = _registry()
    keys = {*registry._to_flush, *registry._registered}
    return {key: registry.get(*key) for key in keys if key[0] != "trainable_class"}


@contextmanager
def _explaining_dead_runners(env: Any) -> Iterator[None]:
    """If no remote env runner can make the environment, RLlib raises a bare IndexError."""
    try:
        yield
    except IndexError as error:
        if traceback.extract_tb(error.__traceback__)[-1].name != "get_spaces":
            raise
        raise TuneError(
            f"None of RLlib's env runners could start with env={env!r}. Check that name and its libraries: "
            "the trial's output has their errors, and num_env_runners=0 raises them here."
        ) from None


def _request(algorithm_class: Any, config: dict[str, Any]) -> dict[str, float]:
    return dict(algorithm_class.default_resource_request(copy_containers(config)).required_resources)


def resources_needed(algorithm_class: Any, most_cpus: int | None, config: dict[str, Any]) -> dict[str, float]:
    """What RLlib asks for with this config, with no more than `most_cpus` CPUs."""
    # The runner asks often, and RLlib would repeat in the terminal the warnings that the trial's log has.
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        request = _request(algorithm_class, config)
    except Exception:  # RLlib refuses this config. It does so again in the trial, which alone should fail.
        return {"cpu": 1}
    finally:
        logging.disable(before)
    cpus = request.pop("CPU", 1)
    return {"cpu": min(cpus, most_cpus or cpus), **request}
