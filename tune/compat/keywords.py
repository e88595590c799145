"""The keywords that `tune.run` once had."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from tune.compat.notices import assumed_mode, refuse, warn_of_no_effect, warn_once
from tune.compat.policy_keywords import with_todays_objective
from tune.compat.resources import is_old_request, summed
from tune.compat.runtime import is_launched
from tune.core.errors import ConfigError

_RENAMED = {
    "local_dir": "storage_path",
    "repeat": "num_samples",
    "resources": "resources_per_trial",
    "trial_resources": "resources_per_trial",
}
_NO_SYNCING = "results are written to storage_path, and may be copied from there at any time"
_MEANINGLESS = {
    "export_formats": "export from a checkpoint after the run",
    "global_checkpoint_period": "every result is stored as it arrives",
    "queue_trials": "trials always wait for room",
    "ray_auto_init": "a run needs no Ray",
    "return_trials": "the analysis has them as .trials",
    "server_port": "see `tune --help` for following a run",
    "with_server": "see `tune --help` for following a run",
    **dict.fromkeys(
        (
            "sync_config",
            "sync_function",
            "sync_on_checkpoint",
            "sync_to_cloud",
            "sync_to_driver",
            "upload_dir",
        ),
        _NO_SYNCING,
    ),
}
_REFUSED = {
    "storage_filesystem": "Set storage_path to a local or mounted folder.",
    "trial_executor": 'Choose executor="local", "inline" or "ray".',
}
_RESUME_WORDS = {"AUTO", "LOCAL", "PROMPT", "REMOTE", "ERRORED", "ERRORED_ONLY"}
_RESTART_WORDS = {"RESTART_ERRORED", "RESTART_ERRORED_ONLY"}


def with_todays_keywords(given: Mapping[str, Any]) -> dict[str, Any]:
    options = dict(given)
    for name in [name for name in options if name in _MEANINGLESS or name in _REFUSED]:
        if (value := options.pop(name)) is not None and name in _REFUSED:
            refuse(f"{name}=", _REFUSED[name])
        if value is not None:
            warn_of_no_effect("tune.run", name, _MEANINGLESS[name])
    for old, new in _RENAMED.items():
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
    policies = [options.get("search_alg"), options.get("scheduler")]
    if not options.get("mode") and not any(getattr(policy, "mode", None) for policy in policies):
        metric = next(filter(None, (getattr(policy, "metric", None) for policy in policies)), None)
        if isinstance(metric, str) and not options.get("metric"):
            options["mode"] = assumed_mode(metric)
