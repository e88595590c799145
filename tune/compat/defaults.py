"""Ray Tune's defaults, for the launcher and for `Tuner`."""

from __future__ import annotations

import copy
import functools
import os
import sys
from collections.abc import Mapping
from typing import Any

from tune.compat.result_keys import DEFAULT_RESULTS_DIR, TIMESTAMP
from tune.driver.launch import default_name
from tune.spec.options import parse_option
from tune.storage.reader import newest_run
from tune.worker.trainable import Trainable, overrides

_MAX_T = {"ASHAScheduler": 100, "HyperBandScheduler": 81}


def add_launchers_defaults(options: dict[str, Any], trainable: Any) -> None:
    """Fills in what a launched script leaves to Ray."""
    os.environ["TUNE_ORIG_WORKING_DIR"] = os.getcwd()
    _fill(options, "storage_path", DEFAULT_RESULTS_DIR)
    _fill(options, "chdir_to_trial_dir", os.environ.get("RAY_CHDIR_TO_TRIAL_DIR") != "0")
    if options.get("resume"):  # Ray resumes a named run whatever was edited, and finds none without a name.
        _fill(options, "on_change", "keep" if options.get("name") else "new")
    if options.get("seed") is None and "numpy.random" in sys.modules and _is_new(options, trainable):
        # Ray draws configs from numpy's global generator, so scripts seed that.
        options["seed"] = int(sys.modules["numpy.random"].randint(2**31))
    attribute = options.get("checkpoint_score_attr")
    if isinstance(attribute, str) and not attribute.startswith(("min-", "max-")):
        options["checkpoint_score_attr"] = f"max-{attribute}"
    if options.get("keep_checkpoints_num"):
        _fill(options, "checkpoint_score_attr", f"max-{TIMESTAMP}")  # The latest, and no others.
    _add_limits(options)
    _fill(options, "checkpoint_at_end", False)


def add_tuners_defaults(options: dict[str, Any], target: Any) -> None:
    """Fills in what a new `Tuner` leaves to Ray. `target` is the function or class that trials run."""
    cls = target.func if isinstance(target, functools.partial) else target
    can_save = isinstance(cls, type) and issubclass(cls, Trainable) and overrides(cls, "save_checkpoint")
    keeps_by_score = options.get("keep_checkpoints_num") and options.get("checkpoint_score_attr")
    if can_save or keeps_by_score:  # The option also keeps the last checkpoint, whatever its score.
        _fill(options, "checkpoint_at_end", True)
    _add_limits(options)


def _add_limits(options: dict[str, Any]) -> None:
    _fill(options, "num_samples", 1)
    scheduler = parse_option("scheduler", options.get("scheduler"))
    max_t = next((_MAX_T[cls.__name__] for cls in type(scheduler).__mro__ if cls.__name__ in _MAX_T), None)
    if max_t and scheduler.max_t is None:
        scheduler = options["scheduler"] = copy.copy(scheduler)
        scheduler.max_t, scheduler._limit_is_default = max_t, True


def _fill(options: dict[str, Any], name: str, default: Any) -> None:
    if options.get(name) is None:
        options[name] = default


def _is_new(options: Mapping[str, Any], trainable: Any) -> bool:
    """A resumed experiment goes on with its own seed."""
    storage_path = parse_option("storage_path", options["storage_path"])
    name = parse_option("name", options.get("name")) or default_name(trainable)
    return not options.get("resume") or newest_run(storage_path, name) is None
