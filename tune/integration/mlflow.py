"""Logs trials to MLflow."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from tune.core.errors import ConfigError
from tune.core.result import ITERATION, reported_values
from tune.core.trial import Trial
from tune.integration._reporting import needing
from tune.loggers.callbacks import Callback
from tune.space.values import flatten, label
from tune.worker.session import get_context

with needing("MLflow", "mlflow"):
    import mlflow
    from mlflow.entities import Metric, Param

__all__ = ["MLflowLoggerCallback", "mlflow_mixin", "setup_mlflow"]

_LONGEST_KEY = 250
_LONGEST_PARAMETER = 500
_RUN_ID_FILE = "mlflow_run_id"


class MLflowLoggerCallback(Callback):
    """Gives each trial an MLflow run, which it keeps through pauses and resumes.

    Args:
        tracking_uri: By default, MLflow's own.
        registry_uri: Likewise.
        experiment_name: MLflow's experiment. By default `MLFLOW_EXPERIMENT_NAME`, or the name of tune's.
        tags: Set on every run.
        tracking_token: Sets `MLFLOW_TRACKING_TOKEN`.
        save_artifact: Uploads each trial's folder, checkpoints included, when it ends.
        log_params_on_trial_end: Logs the last config, not the first. MLflow cannot change a parameter.
    """

    def __init__(
        self,
        tracking_uri: str | None = None,
        *,
        registry_uri: str | None = None,
        experiment_name: str | None = None,
        tags: Mapping[str, Any] | None = None,
        tracking_token: str | None = None,
        save_artifact: bool = False,
        log_params_on_trial_end: bool = False,
    ) -> None:
        if tracking_token:
            os.environ["MLFLOW_TRACKING_TOKEN"] = tracking_token
        # Made here, so that a bad address is an error before the run and not a callback's fault in it.
        self._client = mlflow.MlflowClient(tracking_uri, registry_uri)
        self._experiment_name = experiment_name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        self._tags, self._saves_artifact = dict(tags or {}), save_artifact
        self._logs_last_config = log_params_on_trial_end
        self._open_runs: dict[str, str] = {}

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._run_of(trial)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        values = reported_values(result) | {"time_total_s": result["time_total_s"]}
        if trial.saved is not None and trial.attempt > 1:  # A scheduler may have changed the config.
            values |= flatten(trial.config, "config/")
        milliseconds, step = int(result["timestamp"] * 1000), int(result[ITERATION])
        metrics = [
            Metric(_plain_key(key), float(value), milliseconds, step)
            for key, value in values.items()
            if isinstance(value, int | float)
        ]
        self._client.log_batch(self._run_of(trial), metrics=metrics)

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._end(trial, "FINISHED")

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self._end(trial, "FAILED")

    def on_experiment_end(self, trials: list[Trial], **info: Any) -> None:
        while self._open_runs:
            self._client.set_terminated(self._open_runs.popitem()[1], "KILLED")

    def _run_of(self, trial: Trial) -> str:
        if trial.path not in self._open_runs:
            self._open_runs[trial.path] = self._reopened_run(trial) or self._new_run(trial)
        return self._open_runs[trial.path]

    def _reopened_run(self, trial: Trial) -> str | None:
        if (run_id := _stored_run_id(trial.path)) is not None:
            try:
                self._client.update_run(run_id, status="RUNNING")
            except mlflow.MlflowException:  # It was deleted, or is on another server.
                return None
        return run_id

    def _new_run(self, trial: Trial) -> str:
        name = self._experiment_name or os.path.basename(trial.experiment_path)
        experiment = self._client.get_experiment_by_name(name)
        experiment_id = experiment.experiment_id if experiment else self._client.create_experiment(name)
        tags = {"trial_id": trial.trial_id, "trial_name": trial.name, **self._tags}
        run_id: str = self._client.create_run(experiment_id, tags=tags, run_name=trial.name).info.run_id
        _store_run_id(trial.path, run_id)
        if not self._logs_last_config:
            _log_config(self._client, run_id, trial.config)
        return run_id

    def _end(self, trial: Trial, status: str) -> None:
        run_id = self._run_of(trial)
        if self._logs_last_config:
            _log_config(self._client, run_id, trial.config)
        if self._saves_artifact:
            self._client.log_artifacts(run_id, trial.path)
        self._client.set_terminated(run_id, status)
        del self._open_runs[trial.path]


def setup_mlflow(
    config: Mapping[str, Any] | None = None,
    tracking_uri: str | None = None,
    registry_uri: str | None = None,
    experiment_id: str | None = None,
    experiment_name: str | None = None,
    run_name: str | None = None,
    tags: Mapping[str, Any] | None = None,
) -> Any:
    """Starts the trial's MLflow run inside the trainable, logs the config, and returns `mlflow`.

    The keywords may also be given in the config, as a dict under `"mlflow"`.
    """
    parameters, context = dict(config or {}), get_context()
    given = parameters.pop("mlflow", {})
    known = ("tracking_uri", "registry_uri", "experiment_id", "experiment_name", "run_name", "tags")
    if unknown := given.keys() - known:
        raise ConfigError(f'config["mlflow"] takes {", ".join(known)}; not {", ".join(sorted(unknown))}.')
    if uri := tracking_uri or given.get("tracking_uri"):
        mlflow.set_tracking_uri(uri)
    if uri := registry_uri or given.get("registry_uri"):
        mlflow.set_registry_uri(uri)
    if identifier := experiment_id or given.get("experiment_id"):
        mlflow.set_experiment(experiment_id=identifier)
    elif name := experiment_name or given.get("experiment_name"):
        mlflow.set_experiment(name)
    mlflow.end_run()  # A reused worker still has the last trial's.
    run_name = run_name or given.get("run_name") or context.trial_name
    run = mlflow.start_run(run_name=run_name, tags=dict(tags or given.get("tags") or {}))
    _log_config(mlflow.MlflowClient(), run.info.run_id, parameters)
    return mlflow


def mlflow_mixin(func: Callable[..., Any]) -> Callable[..., Any]:
    """Calls `setup_mlflow(config)` before a function."""

    @functools.wraps(func)
    def wrapper(config: dict[str, Any], *arguments: Any, **keywords: Any) -> Any:
        setup_mlflow(config)
        return func(config, *arguments, **keywords)

    return wrapper


def _log_config(client: Any, run_id: str, config: Mapping[str, Any]) -> None:
    logged = client.get_run(run_id).data.params
    values = {_plain_key(key): label(value)[:_LONGEST_PARAMETER] for key, value in flatten(config).items()}
    client.log_batch(run_id, params=[Param(key, text) for key, text in values.items() if key not in logged])


def _plain_key(key: str) -> str:
    return re.sub(r"[^\w\-. /]", "_", key)[:_LONGEST_KEY]


def _stored_run_id(folder: str) -> str | None:
    try:
        with open(os.path.join(folder, _RUN_ID_FILE)) as file:
            return file.read().strip() or None
    except FileNotFoundError:
        return None


def _store_run_id(folder: str, run_id: str) -> None:
    os.makedirs(folder, exist_ok=True)
    with open(os.path.join(folder, _RUN_ID_FILE), "w") as file:
        file.write(run_id)
