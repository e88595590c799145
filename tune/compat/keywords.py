"""The keywords that `tune.run` once had."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Mapping
from types import FunctionType
from typing import Any

from tune.compat.notices import assumed_mode, refuse, warn_of_no_effect, warn_once
from tune.compat.policy_keywords import with_todays_objective
from tune.compat.resources import is_old_request, summed
from tune.compat.runtime import is_launched, local_path
from tune.core.errors import ConfigError
from tune.space.constructors import sample_from
from tune.spec.older_names import OPTIONS_WITHOUT_EFFECT, RENAMED_OPTIONS, refuse_upload

_REFUSED = {
    "resume_config": "Pass resume=True or resume='errored'.",
    "storage_filesystem": "Set storage_path to a local or mounted folder.",
    "trial_executor": 'Choose executor="local", "inline" or "ray".',
}
_RESUME_WORDS = {"AUTO", "LOCAL", "PROMPT", "REMOTE", "ERRORED", "ERRORED_ONLY"}
_RESTART_WORDS = {"RESTART_ERRORED", "RESTART_ERRORED_ONLY"}


def with_todays_keywords(given: Mapping[str, Any]) -> dict[str, Any]:
    options = dict(given)
    refuse_upload(options.get("sync_config"))
    for name in [name for name in options if name in OPTIONS_WITHOUT_EFFECT or name in _REFUSED]:
        if (value := options.pop(name)) is not None and name in _REFUSED:
            refuse(f"{name}=", _REFUSED[name])
        if value is not None:
            warn_of_no_effect("tune.run", name, OPTIONS_WITHOUT_EFFECT[name])
    for old, new in RENAMED_OPTIONS.items():
        _set(options, new, options.pop(old, None), old)
    if (checkpoints := options.pop("checkpoint_config", None)) is not None:
        from tune.compat.configs import CheckpointConfig, options_of

        for name, value in options_of(checkpoints, CheckpointConfig).items():
            _set(options, name, value, "checkpoint_config")
    _translate_values(options)
    _translate_loggers(options)
    if is_launched():
        _allow_what_ray_did(options)
    return options


def _set(options: dict[str, Any], name: str, value: Any, source: str) -> None:
    if value is None:
        return
    if options.get(name) not in (None, value):
        raise ConfigError(f"{source} and {name} say the same thing in two ways, and differ. Keep {name}.")
    options[name] = value


def _translate_values(options: dict[str, Any]) -> None:
    for name in options.keys() & {"storage_path", "restore"}:
        options[name] = local_path(options[name])
    if is_old_request(request := options.get("resources_per_trial")):
        options["resources_per_trial"] = summed(request)  # type: ignore[arg-type]
    for name in ("scheduler", "search_alg"):
        if isinstance(options.get(name), dict):
            options[name] = with_todays_objective(options[name])
    if isinstance(fail_fast := options.get("fail_fast"), str) and fail_fast.lower() == "raise":
        options.update(fail_fast=True, raise_on_failed_trial=True)
    if isinstance(resume := options.get("resume"), str):
        words = set(resume.upper().split("+"))
        if words <= _RESUME_WORDS | _RESTART_WORDS:
            options["resume"] = "errored" if "ERRORED" in resume.upper() else True
        if words & _RESTART_WORDS:
            warn_of_restart()
        if resume.upper().endswith("_ONLY"):
            warn_of_unfinished()


def warn_of_restart() -> None:
    warn_once(
        "Failed trials are not restarted from nothing: each goes on from its checkpoint, if it has one."
    )


def warn_of_unfinished() -> None:
    warn_once("Unfinished trials cannot be left out of a resumed run: they go on too.")


def _translate_loggers(options: dict[str, Any]) -> None:
    """`loggers` was once a list of classes."""
    loggers, callbacks = options.get("loggers"), options.get("callbacks") or ()
    if isinstance(loggers, list | tuple) and any(isinstance(each, type) for each in loggers):
        from tune.compat.loggers import LegacyLoggerCallback, split_loggers

        options["loggers"], own = split_loggers(loggers)
        if own:
            options["callbacks"] = [*callbacks, LegacyLoggerCallback(own)]


def _allow_what_ray_did(options: dict[str, Any]) -> None:
    """Calls that are mistakes in a script written for tune, but had a meaning in Ray."""
    if isinstance(name := options.get("name"), str) and "/" in name:
        from tune.compat.result_keys import DEFAULT_RESULTS_DIR

        parents, options["name"] = os.path.split(name.rstrip("/"))
        options["storage_path"] = os.path.join(options.get("storage_path") or DEFAULT_RESULTS_DIR, parents)
    if "config" in options:
        options["config"] = _sampling_from_bare_functions(options["config"])
    policies = [options.get("search_alg"), options.get("scheduler")]
    if not options.get("mode") and not any(getattr(policy, "mode", None) for policy in policies):
        metric = next(filter(None, (getattr(policy, "metric", None) for policy in policies)), None)
        if isinstance(metric, str) and not options.get("metric"):
            options["mode"] = assumed_mode(metric)


def _sampling_from_bare_functions(value: Any) -> Any:
    """Before there was `sample_from`, a parameter was written `lambda spec: ...`."""
    if isinstance(value, FunctionType):
        code = value.__code__
        return sample_from(value) if code.co_varnames[: code.co_argcount] == ("spec",) else value
    if type(value) in (dict, OrderedDict):
        return type(value)((key, _sampling_from_bare_functions(item)) for key, item in value.items())
    return value


def make_policy(initialise: Any, *arguments: Any, **keywords: Any) -> None:
    """Calls the constructor of a scheduler or searcher with today's keywords."""
    initialise(*arguments, **keywords)
