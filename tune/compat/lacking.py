"""What Ray has and tune lacks. Scripts import more than they use, so these import, and only their use fails.

`ray.tune.x` is `tune.x`, and any other `ray.x` is `tune.compat.ray.x`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tune.compat.notices import Missing
from tune.core.older import lazy_names

RAY = "tune.compat.ray"

_NO_TRAINERS = (
    "Ray Train's trainers are not included: train in a function that calls tune.report, "
    "and give it CPUs and GPUs with tune.with_resources."
)
_NO_INTERNALS = (
    "Ray Tune's runner has no counterpart here: follow a run with a tune.Callback, "
    "and steer it with a tune.Stopper or a tune.schedulers.TrialScheduler."
)


def _lacking(packages: str, names: str, way_round: str) -> dict[str, str]:
    return {f"{package}.{name}": way_round for package in packages.split() for name in names.split()}


LACKING: dict[str, str] = {
    **_lacking("tune", "experimental ray_trial_executor trial_executor trial_runner", _NO_INTERNALS),
    **_lacking("tune.execution", "ray_trial_executor trial_runner tune_controller", _NO_INTERNALS),
    **_lacking(
        "tune.search tune.suggest",
        "ax dragonfly flaml hebo sigopt zoopt",
        'Use search_alg="auto", or wrap that library in a tune.search.Searcher.',
    ),
    **_lacking(
        "tune.search tune.suggest",
        "Repeater repeater",
        "Pass seeds_per_config= to tune.run, which trains each config on that many seeds.",
    ),
    **_lacking(
        "tune.schedulers",
        "ResourceChangingScheduler resource_changing_scheduler",
        "Give tune.with_resources a function of the config.",
    ),
    **_lacking(
        f"tune.integration tune.logger {RAY}.air.callbacks {RAY}.air.integrations",
        "aim comet wandb",
        "Write a tune.logger.LoggerCallback, or call that library from inside the trainable.",
    ),
    **_lacking("tune.integration", "horovod ray_train tensorflow torch", _NO_TRAINERS),
    **_lacking(f"{RAY}.air {RAY}.air.config {RAY}.train", "ScalingConfig", _NO_TRAINERS),
    **_lacking(f"{RAY}.air.session", "get_dataset_shard", _NO_TRAINERS),
    **_lacking(
        f"{RAY}.train",
        "Trainer base_trainer data_parallel_trainer get_dataset_shard horovod huggingface lightgbm lightning "
        "sklearn tensorflow torch trainer xgboost",
        _NO_TRAINERS,
    ),
    **_lacking(
        RAY,
        "actor cancel cluster_utils data exceptions experimental get_actor get_runtime_context kill method "
        "nodes remote runtime_env serve services util wait",
        "Remote tasks, actors and data sets need Ray itself: call the function directly or through "
        "concurrent.futures, or keep the real `ray` and change only `from ray import tune` to `import tune`.",
    ),
    "tune.ResumeConfig": "Pass resume=True or resume='errored' to tune.run, or use Tuner.restore.",
    "tune.result.SHOULD_CHECKPOINT": "Pass checkpoint_freq=, or report a checkpoint from a function.",
}
"""Modules, with all below them, and single names; each with the way round."""


def lacking_names(module: str, **places: str) -> Callable[[str], Any]:
    """A `__getattr__` for one of Ray's modules. It finds what is lacking there, and the modules below it.

    `places` has further names, each with its `module:name`, that are too slow to load in every trial.
    """

    def find(name: str) -> Any:
        full_name = f"{module}.{name}"
        if name.startswith("_") or not (way_round := way_round_for(full_name)):
            return lazy_names(module, places)(name)
        if name.isupper():  # A constant would be used as a key, where nothing could object.
            raise ImportError(f"tune does not have {_rays_name(full_name)}. {way_round}")
        return Missing(_rays_name(full_name), way_round)

    return find


class LackingModule(ModuleType):
    """A package of Ray's of which tune has nothing."""

    __path__ = ()  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        return lacking_names(self.__name__)(name)


def add_lacking_modules(package: str) -> None:
    """Makes the modules that one of compat's packages lacks importable, as `os` does for `os.path`."""
    sys.modules.update({name: LackingModule(name) for name in LACKING if name.rpartition(".")[0] == package})


def way_round_for(name: str) -> str:
    """What to do instead, if tune lacks this name or a module above it. Otherwise it is empty."""
    while name and name not in LACKING:
        name = name.rpartition(".")[0]
    return LACKING.get(name, "")


def _rays_name(name: str) -> str:
    return name.removeprefix("tune.compat.") if name.startswith("tune.compat.") else f"ray.{name}"


# For tune's own packages, which load this file only when one of these is asked for.
Repeater = lacking_names("tune.search")("Repeater")
ResourceChangingScheduler = lacking_names("tune.schedulers")("ResourceChangingScheduler")
ResumeConfig = lacking_names("tune")("ResumeConfig")
