"""Turns older ways to call `run` into today's. Every run passes through here, and today's calls unchanged."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tune.api import Experiment
from tune.compat import runtime
from tune.compat.defaults import add_launchers_defaults, add_tuners_defaults
from tune.compat.keywords import with_todays_keywords
from tune.compat.notices import Missing, refuse
from tune.compat.old_functions import in_todays_form
from tune.compat.resources import is_old_request, summed, with_no_cpu_by_default
from tune.core.errors import ConfigError
from tune.integration import rllib
from tune.spec.named import looked_up
from tune.worker.wrappers import Wrapped, wrapped

IS_NEW_TUNER = "_is_new_tuner"
"""The key among the options by which a `Tuner` asks for its defaults."""


def translated(trainable: Any, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    options = dict(options)
    is_new_tuner = options.pop(IS_NEW_TUNER, False)
    if trainable is None and (trainable := options.pop("run_or_experiment", None)) is None:
        raise ConfigError("tune.run needs a trainable: a function, a Trainable subclass or a name.")
    if isinstance(trainable, list) and trainable and isinstance(trainable[0], Experiment):
        raise ConfigError("tune.run takes one experiment. Pass a list of them to tune.run_experiments.")
    if isinstance(trainable, Experiment):
        options = {"name": trainable.name, **trainable.options, **options}
        trainable = trainable.run
    options = runtime.with_default_executor(with_todays_keywords(options))
    _refuse_old_scheduler(options.get("scheduler"))
    given = wrapped(trainable)
    if isinstance(given.target, Missing):
        given.target()
    todays = _todays_trainable(given, options)
    if is_new_tuner:
        add_tuners_defaults(options, todays.target)
    if runtime.is_launched():
        add_launchers_defaults(options, todays)
    return trainable if todays is given else todays, options


def _todays_trainable(given: Wrapped, options: dict[str, Any]) -> Wrapped:
    """`given` itself if it needs no translation. Adds to `options` what the trainable implies."""
    trainable = _looked_up_unless_algorithm(given)
    target, resources = trainable.target, trainable.resources
    needs_resources = resources is None and options.get("resources_per_trial") is None
    if rllib.is_algorithm(target):
        target = rllib.trainable_for(target)
        options["config"] = rllib.as_dict(options.get("config"))
        if needs_resources:
            resources = rllib.resources_for(target, options.get("executor"))
    elif not isinstance(target, type | str):
        target = in_todays_form(target, trainable.parameters)
    elif needs_resources:
        resources = getattr(target, "default_resource_request", None)
    if is_old_request(resources):
        resources = summed(resources)  # type: ignore[arg-type]
    if runtime.is_launched():
        from tune.compat.launched import carrying_redirection

        target, resources = carrying_redirection(target), with_no_cpu_by_default(resources)
        options["resources_per_trial"] = with_no_cpu_by_default(options.get("resources_per_trial"))
    is_unchanged = target is trainable.target and resources is trainable.resources
    return given if is_unchanged else replace(trainable, target=target, resources=resources)


def _looked_up_unless_algorithm(given: Wrapped) -> Wrapped:
    """A registered name comes before RLlib's."""
    try:
        return looked_up(given)
    except ConfigError:
        if rllib.is_algorithm(given.target):
            return given
        raise


def _refuse_old_scheduler(scheduler: Any) -> None:
    """Its methods would never be called, and it would seem to work."""
    for method in ("on_trial_result", "on_trial_add", "choose_trial_to_run"):
        if hasattr(scheduler, method) and type(scheduler).__module__.partition(".")[0] != "ray":
            refuse(
                f"the runner that {type(scheduler).__name__}.{method} is written for",
                "Write decide(trial, result) and next_work(can_start) instead: see TrialScheduler.",
            )
