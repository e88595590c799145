"""Logs trials to MLflow from the driver, without ever making it wait."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import mlflow
from mlflow.entities import Metric, Param

from tune.core import events as ev
from tune.core.checks import OR_INFINITE, NonNegative, checks_arguments, wanted
from tune.core.result import ITERATION, reported_values
from tune.core.trial import Trial
from tune.integration._mlflow_entries import key_for, numbers_of, parameters_of
from tune.loggers.callbacks import Callback
from tune.loggers.console import Printer
from tune.loggers.mlflow_runs import PATIENCE_S, Outbox, RunNote, final_status, http_status
from tune.space.values import flatten
from tune.storage.folder import ExperimentFolder
from tune.storage.reader import JournalReader, runs_of

_NOTE_FILE = "mlflow_run_id"
_RESULTS_AT_ONCE = 200
_REMEDY = "\nResume the experiment with the same callback to send the rest."


class MLflowLoggerCallback(Callback):
    """Gives each trial an MLflow run, which it keeps through pauses, retries and resumes.

    It sends in the background, and tries again while the server is down. A resume sends what is missing.

    Args:
        tracking_uri: By default, MLflow's own.
        registry_uri: Likewise.
        experiment_name: MLflow's experiment. By default `MLFLOW_EXPERIMENT_NAME`, or the name of tune's.
        tags: Set on every run.
        tracking_token: Sets `MLFLOW_TRACKING_TOKEN`.
        save_artifact: Uploads each trial's folder, checkpoints included, when it ends.
        log_params_on_trial_end: Logs the last config, not the first. MLflow cannot change a parameter.
        end_timeout_s: How long the run's end waits for a server that accepts nothing.
    """

    @checks_arguments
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
        end_timeout_s: Annotated[NonNegative, OR_INFINITE, wanted("a number of seconds")] = PATIENCE_S,
    ) -> None:
        if tracking_token:
            os.environ["MLFLOW_TRACKING_TOKEN"] = tracking_token
        self._settings = _Settings(
            # Made here, so that a bad address is an error before the run and not a callback's fault in it.
            mlflow.MlflowClient(tracking_uri, registry_uri),
            experiment_name or os.environ.get("MLFLOW_EXPERIMENT_NAME"),
            tags_of(tags),
            save_artifact,
            log_params_on_trial_end,
        )
        self._end_timeout_s = end_timeout_s
        self._experiments: dict[str, _Experiment] = {}
        """By their folders: several that run together may share this callback."""

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """On a resume, begins to send what earlier runs left unsent."""
        if trials:
            self._experiment_of(trials[0])

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """Starts the trial's run, or opens it again."""
        self._set_status(trial, "RUNNING")

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        """Logs the result's numbers."""
        run = self._experiment_of(trial).run_of(trial, time.time())
        run.add(trial, result)
        run.post()

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """Ends the run as FINISHED, or as KILLED if the trial was cut off."""
        self._set_status(trial, final_status(trial))

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """Ends the run as FAILED."""
        self._set_status(trial, final_status(trial))

    def on_experiment_end(self, trials: list[Trial], **info: Any) -> None:
        """Ends the runs of unfinished trials as KILLED, and waits until all is sent."""
        if not trials:
            return
        experiment = self._experiment_of(trials[0])
        for run in experiment.runs.values():
            if run.target.status == "RUNNING":
                self._set_status(run.target.trial, final_status(run.target.trial))
        experiment.outbox.finish(self._end_timeout_s, _REMEDY)
        self._abandon(trials[0].experiment_path)

    def _abandon(self, experiment_path: str) -> None:
        if (experiment := self._experiments.pop(experiment_path, None)) is not None:
            experiment.outbox.given_up.set()

    def _experiment_of(self, trial: Trial) -> _Experiment:
        if (path := trial.experiment_path) not in self._experiments:
            self._experiments[path] = _Experiment(self._settings, path)
            self._experiments[path].catch_up()
        return self._experiments[path]

    def _set_status(self, trial: Trial, status: str) -> None:
        run = self._experiment_of(trial).run_of(trial, now := time.time())
        run.target = _Target(status, trial, now)
        run.post()


@dataclass(frozen=True)
class _Settings:
    client: Any
    experiment_name: str | None
    tags: dict[str, str]
    saves_artifact: bool
    logs_last_config: bool


@dataclass(frozen=True)
class _Target:
    """The status that a run should have."""

    status: str
    trial: Trial
    ended_at: float = 0.0


class _Experiment:
    def __init__(self, settings: _Settings, path: str) -> None:
        self._settings = settings
        self._folder = ExperimentFolder(path)
        self.name = settings.experiment_name or self._folder.name
        self.notify = Printer(verbose=0).notify
        self.outbox = Outbox(self.notify)
        self.runs: dict[str, _Run] = {}

    def run_of(self, trial: Trial, now: float) -> _Run:
        if trial.trial_id not in self.runs:
            self.runs[trial.trial_id] = _Run(self, self._settings, trial, now)
        return self.runs[trial.trial_id]

    def catch_up(self) -> None:
        """Goes through the journal up to this run's start."""
        runs_left = len(runs_of(self._folder))
        for event, trial in JournalReader(self._folder).read():
            if not (runs_left := runs_left - isinstance(event, ev.RunStarted)):
                break
            if trial is not None and isinstance(event, ev.TrialStarted | ev.Reported | ev.TrialEnded):
                run = self.run_of(trial, event.time)
                run.target = _Target(final_status(trial), trial, event.time)
                if isinstance(event, ev.Reported) and (
                    not run.note or event.time > float(run.note.logged_until)
                ):
                    run.add(trial, trial.last_result)
        for run in self.runs.values():
            if run.unsent or run.note is None or run.note.status != run.target.status:
                run.post()


class _Run:
    """The callback's thread sets `target` and adds to `unsent`. The outbox's thread does the rest."""

    def __init__(self, experiment: _Experiment, settings: _Settings, trial: Trial, now: float) -> None:
        self._experiment = experiment
        self._settings = settings
        self._first = trial
        self._began_at = now
        self._note_path = os.path.join(trial.path, _NOTE_FILE)
        self.note = RunNote.read(self._note_path)
        self.target = _Target("RUNNING", trial)
        self.unsent: list[tuple[float, int, dict[str, float]]] = []
        """Each result's time, step and numbers."""
        self._is_open = False
        self._reached: _Target | None = None

    def add(self, trial: Trial, result: Mapping[str, Any]) -> None:
        values = reported_values(result) | {"time_total_s": result["time_total_s"]}
        if trial.saved is not None and trial.attempt > 1:  # A scheduler may have changed the config.
            values |= flatten(trial.config, "config/")
        self.unsent.append((result["timestamp"], int(result[ITERATION]), numbers_of(values)))

    def post(self) -> None:
        self._experiment.outbox.put(self._first.trial_id, self._send)

    def _send(self) -> None:
        target = self.target  # Read first, so that the results from before it are all in `unsent`.
        if self.note is None or not self._is_open:
            self.note = self._open()
        if results := self.unsent[:_RESULTS_AT_ONCE]:
            metrics = [
                Metric(key, value, int(at * 1000), step)
                for at, step, numbers in results
                for key, value in numbers.items()
            ]
            self._log(self.note.run_id, "metrics", metrics)
            del self.unsent[: len(results)]
            self.note = self._keep(self.note._replace(logged_until=repr(results[-1][0])))
        if self.unsent:
            self.post()
        if len(results) < _RESULTS_AT_ONCE or not self.unsent:
            self._reach(self.note, target)

    def _open(self) -> RunNote:
        if self.note is None or (run := live_run(self._settings.client, self.note.run_id)) is None:
            trial = self._first
            experiment_id = experiment_id_for(self._settings.client, self._experiment.name)
            tags = {"trial_id": trial.trial_id, "trial_name": trial.name, **self._settings.tags}
            run = self._settings.client.create_run(
                experiment_id, int(self._began_at * 1000), tags, trial.name
            )
            self.note = self._keep(RunNote(run.info.run_id, logged_until="0"))
        if not self._settings.logs_last_config:
            self._log_config(run, self._first)
        self._is_open = True
        return self.note

    def _reach(self, note: RunNote, target: _Target) -> None:
        if target is self._reached:
            return
        if target.trial.is_finished and self._settings.logs_last_config:
            self._log_config(self._settings.client.get_run(note.run_id), target.trial)
        if target.status != "RUNNING":
            self._settings.client.set_terminated(note.run_id, target.status, int(target.ended_at * 1000))
        elif note.status != "RUNNING":
            self._settings.client.update_run(note.run_id, status="RUNNING")
        if target.trial.is_finished and self._settings.saves_artifact:
            with self._experiment.outbox.uploading:
                self._settings.client.log_artifacts(note.run_id, target.trial.path)
        self.note = self._keep(note._replace(status=target.status))
        self._reached = target

    def _keep(self, note: RunNote) -> RunNote:
        return self._experiment.outbox.keep(note, self._note_path)

    def _log_config(self, run: Any, trial: Trial) -> None:
        given = parameters_of(trial.config).items()
        self._log(
            run.info.run_id, "params", [Param(*pair) for pair in given if pair[0] not in run.data.params]
        )

    def _log(self, run_id: str, kind: str, entries: Sequence[Any]) -> None:
        """MLflow refuses a whole batch for one entry, so a refused batch is sent again key by key."""
        try:
            self._settings.client.log_batch(run_id, **{kind: entries})
        except Exception as error:
            # A file store cannot have both `a` and `a/b`.
            if http_status(error) != 400 and not isinstance(
                error.__context__, FileExistsError | IsADirectoryError | NotADirectoryError
            ):
                raise
            if len(keys := dict.fromkeys(entry.key for entry in entries)) == 1:
                self._experiment.notify(f"MLflow refuses {entries[0].key!r}, which is left out: {error}")
                return
            for key in keys:
                self._log(run_id, kind, [entry for entry in entries if entry.key == key])


def tags_of(tags: Mapping[str, Any] | None) -> dict[str, str]:
    """As text, under names that MLflow takes."""
    return {key_for(str(key)): str(value) for key, value in (tags or {}).items()}


def live_run(client: Any, run_id: str) -> Any:
    """None if it was deleted, or is on another server."""
    try:
        run = client.get_run(run_id)
    except mlflow.MlflowException as error:
        if http_status(error) != 404:
            raise
        return None
    return run if run.info.lifecycle_stage == "active" else None


def experiment_id_for(client: Any, name: str, artifact_location: str | None = None) -> str:
    """Creates the experiment if there is none of that name."""
    if (experiment := client.get_experiment_by_name(name)) is None:
        try:
            return str(client.create_experiment(name, artifact_location))
        except mlflow.MlflowException:  # Another trial may have been quicker.
            if (experiment := client.get_experiment_by_name(name)) is None:
                raise
    return str(experiment.experiment_id)
