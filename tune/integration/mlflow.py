"""Logs trials to MLflow, from the driver or from inside each trial, and registers the winner there."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from tune.core.errors import ConfigError, needing
from tune.integration._mlflow_entries import parameters_of
from tune.loggers.mlflow_runs import OWN_RUN_FILE, RunNote, http_status
from tune.worker.session import StopTrial, current_session, get_context

with needing(__name__, "MLflow", "mlflow"):
    import mlflow

    from tune.integration._mlflow_logger import MLflowLoggerCallback, experiment_id_for, live_run, tags_of
    from tune.integration._mlflow_registry import register_best_model

__all__ = ["MLflowLoggerCallback", "mlflow_mixin", "register_best_model", "setup_mlflow"]

_IN_CONFIG = (
    *("tracking_uri", "registry_uri", "experiment_id", "experiment_name", "run_name", "tags"),
    *("artifact_location", "create_experiment_if_not_exists"),
)
_SQLITE = "sqlite:///"


def setup_mlflow(
    config: Mapping[str, Any] | None = None,
    tracking_uri: str | None = None,
    registry_uri: str | None = None,
    experiment_id: str | None = None,
    experiment_name: str | None = None,
    run_name: str | None = None,
    tags: Mapping[str, Any] | None = None,
    *,
    tracking_token: str | None = None,
    artifact_location: str | None = None,
    create_experiment_if_not_exists: bool = True,
    rank_zero_only: bool = True,
) -> Any:
    """Starts the trial's MLflow run inside the trainable, logs the config, and returns `mlflow`.

    The trial keeps that run through pauses and retries, unless its config changes. The run ends with the
    trial's status. The keywords may also be given in the config, as a dict under `"mlflow"`.

    Args:
        config: Logged as the run's parameters.
        tracking_uri: By default, MLflow's own.
        registry_uri: Likewise.
        experiment_id: MLflow's experiment, if it has one with this id.
        experiment_name: Otherwise, the one with this name. By default, MLflow's active experiment.
        run_name: By default, the trial's name.
        tags: Set on the run.
        tracking_token: Sets `MLFLOW_TRACKING_TOKEN`. It cannot be in the config, which is stored.
        artifact_location: Where an experiment that is created keeps its artifacts.
        create_experiment_if_not_exists: If False, an experiment that does not exist is an error.
        rank_zero_only: In a trial of several ranks, the others get an object that ignores every call.
    """
    parameters = dict(config or {})
    session = current_session()
    given = parameters.pop("mlflow", {})
    if unknown := given.keys() - _IN_CONFIG:
        raise ConfigError(
            f'config["mlflow"] takes {", ".join(_IN_CONFIG)}; not {", ".join(sorted(unknown))}.'
        )
    is_other_rank = session is not None and session.surroundings.is_further_rank
    if is_other_rank and rank_zero_only:
        return _Ignoring()
    if tracking_token:
        os.environ["MLFLOW_TRACKING_TOKEN"] = tracking_token
    if uri := tracking_uri or given.get("tracking_uri"):
        mlflow.set_tracking_uri(uri)
    if uri := registry_uri or given.get("registry_uri"):
        mlflow.set_registry_uri(uri)
    _choose_experiment(
        experiment_id or given.get("experiment_id"),
        experiment_name or given.get("experiment_name") or None,
        artifact_location or given.get("artifact_location"),
        may_create=create_experiment_if_not_exists and given.get("create_experiment_if_not_exists", True),
    )
    mlflow.end_run()
    name = run_name or given.get("run_name") or get_context().trial_name
    texts = parameters_of(parameters)
    start = functools.partial(mlflow.start_run, run_name=name, tags=tags_of(tags or given.get("tags")))
    if session is None or is_other_rank:
        start()
    else:
        path = os.path.join(session.context.trial_dir, OWN_RUN_FILE)
        run_id = start(run_id=_run_to_continue(path, name, texts)).info.run_id
        RunNote(run_id, tracking_uri=_uri_for_the_driver()).write(path)
        session.endings.push(lambda failure, *_: _end_run(path, failure))
    mlflow.log_params(texts)
    return mlflow


def mlflow_mixin(func: Callable[..., Any]) -> Callable[..., Any]:
    """Calls `setup_mlflow(config)` before a function."""

    @functools.wraps(func)
    def wrapper(config: dict[str, Any], *arguments: Any, **keywords: Any) -> Any:
        setup_mlflow(config)
        return func(config, *arguments, **keywords)

    return wrapper


class _Ignoring:
    def __getattr__(self, name: str) -> _Ignoring:
        return self

    def __call__(self, *_: Any, **__: Any) -> None:
        pass


def _choose_experiment(
    identifier: str | None, name: str | None, artifact_location: str | None, *, may_create: bool
) -> None:
    if identifier:
        try:
            mlflow.set_experiment(experiment_id=identifier)
            return
        except mlflow.MlflowException as error:
            if name is None or http_status(error) >= 500:
                raise
    if (name := name or os.environ.get("MLFLOW_EXPERIMENT_NAME")) is None:
        return
    client = mlflow.MlflowClient()
    if not may_create and client.get_experiment_by_name(name) is None:
        raise ConfigError(
            f"MLflow has no experiment named {name!r}. "
            "Create it, or pass create_experiment_if_not_exists=True."
        )
    mlflow.set_experiment(experiment_id=experiment_id_for(client, name, artifact_location))


def _run_to_continue(path: str, name: str, parameters: Mapping[str, str]) -> str | None:
    """MLflow cannot change a parameter, so another config needs another run."""
    if (note := RunNote.read(path)) is None or (run := live_run(mlflow.MlflowClient(), note.run_id)) is None:
        return None
    is_alike = all(run.data.params.get(key, text) == text for key, text in parameters.items())
    is_here = run.info.experiment_id == os.environ.get("MLFLOW_EXPERIMENT_ID", run.info.experiment_id)
    return note.run_id if is_alike and is_here and run.info.run_name == name else None


def _uri_for_the_driver() -> str:
    """Empty if it may hold a secret."""
    uri: str = mlflow.get_tracking_uri()
    if (parts := urlsplit(uri)).username or parts.query:
        return ""
    return _SQLITE + os.path.abspath(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) else uri


def _end_run(path: str, failure: type[BaseException] | None) -> None:
    """Left alone, MLflow would call every run FINISHED when the process exits."""
    status = "FINISHED" if failure in (None, StopTrial) else "FAILED"
    try:
        while mlflow.active_run() is not None:
            mlflow.end_run(status)
    except mlflow.MlflowException as error:  # The driver tries again.
        print(f"The trial's MLflow run could not be ended: {error}", file=sys.stderr)
        return
    if (note := RunNote.read(path)) is not None:
        note._replace(status=status).write(path)
