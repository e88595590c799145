"""Hyperparameter tuning. Names load on first use, so that `import tune` is quick."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from tune.space.constructors import (
    choice,
    grid_search,
    lograndint,
    loguniform,
    qlograndint,
    qloguniform,
    qrandint,
    qrandn,
    quniform,
    randint,
    randn,
    sample_from,
    uniform,
)

if TYPE_CHECKING:
    from tune.analysis.experiment import ExperimentAnalysis
    from tune.api import Experiment, run, run_experiments
    from tune.compat.configs import CheckpointConfig, FailureConfig, RunConfig, TuneConfig
    from tune.compat.reporters import CLIReporter
    from tune.compat.results import Result, ResultGrid
    from tune.compat.tuner import Tuner
    from tune.core.checkpoint import Checkpoint
    from tune.core.errors import ConfigError, TuneError
    from tune.core.stopper import Stopper
    from tune.core.trial import Status, StopReason, Trial
    from tune.integration.rllib import register_env
    from tune.loggers.callbacks import Callback
    from tune.spec.named import register_trainable
    from tune.views.overview import ProgressReporter
    from tune.worker.command import command
    from tune.worker.session import get_checkpoint, get_context, report
    from tune.worker.trainable import Trainable
    from tune.worker.wrappers import with_parameters, with_resources

__version__ = "0.1.0"

__all__ = [
    "CLIReporter",
    "Callback",
    "Checkpoint",
    "CheckpointConfig",
    "ConfigError",
    "Experiment",
    "ExperimentAnalysis",
    "FailureConfig",
    "ProgressReporter",
    "Result",
    "ResultGrid",
    "RunConfig",
    "Status",
    "StopReason",
    "Stopper",
    "Trainable",
    "Trial",
    "TuneConfig",
    "TuneError",
    "Tuner",
    "choice",
    "command",
    "get_checkpoint",
    "get_context",
    "grid_search",
    "lograndint",
    "loguniform",
    "qlograndint",
    "qloguniform",
    "qrandint",
    "qrandn",
    "quniform",
    "randint",
    "randn",
    "register_env",
    "register_trainable",
    "report",
    "run",
    "run_experiments",
    "sample_from",
    "uniform",
    "with_parameters",
    "with_resources",
]

_HOMES = {
    "tune.analysis.experiment": ("ExperimentAnalysis",),
    "tune.api": ("Experiment", "run", "run_experiments"),
    "tune.core.checkpoint": ("Checkpoint",),
    "tune.core.errors": ("ConfigError", "TuneError"),
    "tune.core.stopper": ("Stopper",),
    "tune.core.trial": ("Status", "StopReason", "Trial"),
    "tune.loggers.callbacks": ("Callback",),
    "tune.views.overview": ("ProgressReporter",),
    "tune.spec.named": ("register_trainable",),
    "tune.worker.command": ("command",),
    "tune.worker.session": ("get_checkpoint", "get_context", "report"),
    "tune.worker.trainable": ("Trainable",),
    "tune.worker.wrappers": ("with_parameters", "with_resources"),
}
_SUBMODULES = (
    "analysis",
    "compat",
    "executors",
    "integration",
    "plugins",
    "schedulers",
    "search",
    "stopper",
    "testing",
)


def _load(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"tune.{name}")
    for module, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(module), name)
            return globals()[name]
    from tune.compat.paths import attribute
    from tune.core.errors import near_miss_hint

    with contextlib.suppress(AttributeError):
        return attribute(__name__, name)  # Ray Tune's other names.
    hint = near_miss_hint(name, [*__all__, *_SUBMODULES])
    raise AttributeError(f"module 'tune' has no attribute {name!r}.{hint}")


if not TYPE_CHECKING:  # Or type checkers would accept any name.
    __getattr__ = _load


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]


class _CompatFinder:
    """Lets `tune.compat` answer Ray Tune's import paths, and add its older attributes as classes load."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> Any:
        is_compat_itself = name.startswith("tune.compat") and not name.startswith("tune.compat.ray.")
        if is_compat_itself or not name.startswith("tune."):
            return None
        from tune.compat.paths import find_spec

        return find_spec(name, path)


sys.meta_path.insert(0, _CompatFinder)

if "TUNE_COMPAT" in os.environ:  # This is a trial of a script that `python -m tune.compat` runs.
    importlib.import_module("tune.compat.launched")
