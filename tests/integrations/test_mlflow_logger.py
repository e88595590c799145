import os
import pathlib
import signal
import threading
import time

import mlflow
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric
from werkzeug.serving import make_server

import tune
from tune.integration._mlflow_entries import key_for
from tune.integration.mlflow import MLflowLoggerCallback, mlflow_mixin, setup_mlflow
from tune.schedulers import PopulationBasedTraining


@pytest.fixture
def uri(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    return (tmp_path / "mlruns").as_uri()


def runs_in(uri, experiment):
    client = mlflow.MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    return client, sorted(runs, key=lambda run: run.info.run_name)


def history(client, run, key):
    return [(point.step, point.value) for point in client.get_metric_history(run.info.run_id, key)]


def climb(config):
    height = (checkpoint := tune.get_checkpoint()) and checkpoint.to_dict()["height"]
    while True:
        height = (height or 0) + config["model"]["rate"]
        metrics = {"height": height, "top@1": {"half": height / 2}, "note": "text"}
        tune.report(metrics, checkpoint=tune.Checkpoint.from_dict({"height": height}))


def test_each_trial_is_a_run_with_its_config_curve_files_and_status(uri):
    logger = MLflowLoggerCallback(uri, experiment_name="hills", tags={"team": "a"}, save_artifact=True)
    config = {"model": {"rate": tune.grid_search([2, None])}}
    tune.run(
        climb, config=config, stop={"height": 4}, callbacks=[logger], raise_on_failed_trial=False, verbose=0
    )
    client, (good, bad) = runs_in(uri, "hills")
    assert (good.info.status, bad.info.status) == ("FINISHED", "FAILED")
    assert (good.data.params, good.data.tags["team"]) == ({"model/rate": "2"}, "a")
    assert history(client, good, "height") == [(1, 2), (2, 4)]
    assert good.data.metrics[key_for("top@1/half")] == 2
    assert {"result.json", "checkpoint_000001"} <= {
        file.path for file in client.list_artifacts(good.info.run_id)
    }
    assert "error.txt" in {file.path for file in client.list_artifacts(bad.info.run_id)}


def test_a_resumed_trial_keeps_its_run(uri):
    for height in (2, 4):
        options = {"stop": {"height": height}, "callbacks": [MLflowLoggerCallback(uri)], "resume": True}
        tune.run(climb, config={"model": {"rate": 1}}, verbose=0, **options)
    client, (run,) = runs_in(uri, "climb")
    assert history(client, run, "height") == [(1, 1), (2, 2), (3, 3), (4, 4)]
    assert run.info.status == "FINISHED"


def test_pbts_changes_become_a_curve_and_the_last_config_the_parameters(uri):
    pbt = PopulationBasedTraining(
        "training_iteration",
        "height",
        "max",
        2,
        hyperparam_mutations={"model": {"rate": [50, 100]}},
        synch=True,
    )
    analysis = tune.run(
        climb,
        config={"model": {"rate": tune.grid_search([1, 100])}},
        scheduler=pbt,
        stop={"training_iteration": 4},
        callbacks=[MLflowLoggerCallback(uri, log_params_on_trial_end=True)],
        verbose=0,
    )
    client, (clone, _) = runs_in(uri, "climb")
    rate = analysis.trials[0].config["model"]["rate"]
    assert rate > 1 and clone.data.params == {"model/rate": str(rate)}
    assert history(client, clone, "config/model/rate") == [(3, rate), (4, rate)]


def test_a_trial_may_log_by_itself(uri):
    @mlflow_mixin
    def train(config):
        mlflow.log_metric("double", config["x"] * 2)

    mlflow.MlflowClient(uri).create_experiment("inside")
    settings = {"tracking_uri": uri, "experiment_name": "inside"}
    tune.run(train, config={"x": tune.grid_search([1, 2]), "mlflow": settings}, verbose=0)
    _, runs = runs_in(uri, "inside")
    assert [(run.data.params, run.data.metrics, run.info.status) for run in runs] == [
        ({"x": "1"}, {"double": 2}, "FINISHED"),
        ({"x": "2"}, {"double": 4}, "FINISHED"),
    ]


@pytest.mark.parametrize("reuses", [False, True])
def test_a_trials_own_run_lasts_through_retries_and_has_its_true_status(uri, reuses):
    def train(config):
        setup_mlflow(config, uri, experiment_name="own").log_metric("attempts", 1)
        is_first = not (marker := pathlib.Path(tune.get_context().trial_dir, "tried")).exists()
        marker.touch()
        if config["end"] == "error" or (config["end"] == "recovery" and is_first):
            raise RuntimeError("no")
        if config["end"] == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        while config["end"] == "timeout":
            tune.report(loss=1, time_total_s=0)
            time.sleep(0.2)
        return {"lost" if config["end"] == "no metric" else "loss": 1}

    expected = {
        "recovery": ("FINISHED", 2),
        "error": ("FAILED", 2),
        "crash": ("FAILED", 2),
        "no metric": ("FAILED", 1),
        "timeout": ("KILLED", 1),
    }
    mlflow.MlflowClient(uri).create_experiment("own")
    options = {"metric": "loss", "mode": "min", "raise_on_failed_trial": False, "verbose": 0}
    ends = {"end": tune.grid_search(list(expected)[:-1])}
    tune.run(train, config=ends, max_failures=1, reuse_actors=reuses, **options)
    tune.run(train, config={"end": "timeout"}, trial_timeout_s=8, **options)
    client, runs = runs_in(uri, "own")
    assert len(runs) == len(expected)
    assert {
        run.data.params["end"]: (run.info.status, len(history(client, run, "attempts"))) for run in runs
    } == expected


def test_a_clone_that_logs_by_itself_gets_a_run_for_its_new_config(uri):
    def train(config):
        setup_mlflow(config, uri, experiment_name="clones").log_param("own", config["model"]["rate"])
        climb(config)

    mutations = {"model": {"rate": [50]}}
    pbt = PopulationBasedTraining(
        "training_iteration",
        "height",
        "max",
        2,
        hyperparam_mutations=mutations,
        resample_probability=1,
        synch=True,
    )
    config = {"model": {"rate": tune.grid_search([1, 100])}}
    tune.run(
        train,
        config=config,
        scheduler=pbt,
        stop={"training_iteration": 4},
        max_concurrent_trials=1,
        verbose=0,
    )
    _, runs = runs_in(uri, "clones")
    assert sorted(
        (run.info.run_name[-1], run.data.params["model/rate"], run.info.status) for run in runs
    ) == [
        ("0", "1", "FINISHED"),
        ("0", "50", "FINISHED"),
        ("1", "100", "FINISHED"),
    ]


def test_a_missing_experiment_is_created_or_refused_as_in_ray(uri, tmp_path, monkeypatch):
    from ray.air._internal.mlflow import _MLflowLoggerUtil

    for name in ("MLFLOW_EXPERIMENT_ID", "MLFLOW_TRACKING_URI"):
        monkeypatch.setenv(name, "")  # So that it is put back afterwards.
    monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
    try:
        for name, setup in (("rays", _MLflowLoggerUtil().setup_mlflow), ("ours", setup_mlflow)):
            place = (tmp_path / name).as_uri()
            keywords = {
                "tracking_uri": uri,
                "experiment_id": "404",
                "experiment_name": name,
                "artifact_location": place,
            }
            with pytest.raises(ValueError, match=name):
                setup(**keywords, create_experiment_if_not_exists=False)
            setup(**keywords, create_experiment_if_not_exists=True)
            setup(**keywords, create_experiment_if_not_exists=False)
            assert mlflow.get_experiment_by_name(name).artifact_location == place
    finally:
        mlflow.end_run()
        mlflow.set_tracking_uri(None)


NAMES = st.text("ab/.<> _é\n\0", max_size=6) | st.text(max_size=300)


@given(NAMES, NAMES)
@example("x" * 300, "x" * 301)
@example("x" * 242 + "/" + "y" * 9, "x" * 241 + "/.<" + "y" * 9)
def test_mlflow_takes_every_key_and_none_merge(one, other):
    for name in (one, other):
        _validate_metric(key_for(name), 1.0, 1, 1)
    assert (key_for(one) == key_for(other)) == (one == other)


def test_what_a_store_refuses_does_not_take_the_rest_with_it(uri, capsys):
    metrics = {"val": 1, "val/loss": 2, "other": 3}  # In a file store, `val` cannot be a file and a folder.
    tune.run(lambda _: metrics, callbacks=[MLflowLoggerCallback(uri)], name="e", executor="inline", verbose=0)
    _, (run,) = runs_in(uri, "e")
    assert (run.data.metrics["val"], run.data.metrics["other"], run.info.status) == (1, 3, "FINISHED")
    assert "MLflow refuses 'val/loss'" in capsys.readouterr().err


class Server:
    """MLflow's own server on loopback, behind a switch that makes it answer with an error, or hang."""

    def __init__(self, folder):
        from mlflow.server import app, handlers

        handlers._get_tracking_store(f"sqlite:///{folder}/mlflow.db", str(folder / "artifacts"))
        mlflow.set_tracking_uri(None)
        self._app, self._fault, self._is_up = app, None, threading.Event()
        self.faults = 0
        self.http = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.uri = f"http://127.0.0.1:{self.http.port}"
        threading.Thread(target=self.http.serve_forever, daemon=True).start()

    def switch(self, fault):
        self._fault = fault
        (self._is_up.clear if fault else self._is_up.set)()

    def _answer(self, environment, respond):
        if (fault := self._fault) is None:
            return self._app(environment, respond)
        self.faults += 1
        if fault == "hang":
            self._is_up.wait()
        respond(f"{503 if fault == 'hang' else fault} No", [])
        return [b"No."]


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("mlflow"))
    yield server
    server.http.shutdown()


@pytest.fixture
def server(running_server, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    running_server.faults = 0
    yield running_server
    running_server.switch(None)


def three_steps(config):
    for step in (1, 2, 3):
        tune.report(loss=config["x"] * step)


def assert_all_arrived(server, experiment):
    client, runs = runs_in(server.uri, experiment)
    assert [(run.data.params, history(client, run, "loss"), run.info.status) for run in runs] == [
        ({"x": str(x)}, [(1, x), (2, 2 * x), (3, 3 * x)], "FINISHED") for x in (1, 2)
    ]


TWO = {"config": {"x": tune.grid_search([1, 2])}, "max_concurrent_trials": 1, "verbose": 0}


@pytest.mark.parametrize(("fault", "retries"), [(503, None), (503, "0"), ("hang", None)])
def test_trials_go_on_while_the_server_is_down_and_the_log_catches_up(
    server, fault, retries, monkeypatch, wait_for
):
    class Repair(tune.Callback):
        def on_experiment_end(self, **info):
            wait_for(lambda: server.faults)
            server.switch(None)

    if retries:  # As when an outage outlasts the retries of MLflow's client.
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", retries)
    server.switch(fault)
    callbacks, name = [MLflowLoggerCallback(server.uri), Repair()], f"down_{fault}_{retries}"
    analysis = tune.run(three_steps, callbacks=callbacks, name=name, trial_timeout_s=30, **TWO)
    assert [trial.stop_reason for trial in analysis.trials] == ["completed"] * 2
    assert_all_arrived(server, name)


@pytest.mark.parametrize(("fault", "patience"), [(503, 0.5), ("hang", 0.5), (401, 1000)])
def test_a_resume_sends_what_the_server_missed(server, fault, patience, monkeypatch, capsys, wait_for):
    class Outage(tune.Callback):
        blocking = True

        def on_trial_result(self, trial, result, **info):
            if (trial.number, result["training_iteration"]) == (0, 1):
                note = pathlib.Path(trial.path, "mlflow_run_id")
                wait_for(lambda: note.exists() and repr(result["timestamp"]) in note.read_text())
                server.switch(fault)

    def run(*callbacks):
        return tune.run(three_steps, callbacks=callbacks, name=f"missed_{fault}", resume=True, **TWO)

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    run(MLflowLoggerCallback(server.uri, end_timeout_s=patience), Outage())
    said = capsys.readouterr().err
    assert "MLflow is behind for 2 trials" in said and "Resume the experiment" in said
    server.switch(None)
    assert [trial.attempt for trial in run(MLflowLoggerCallback(server.uri)).trials] == [1, 1]
    assert_all_arrived(server, f"missed_{fault}")

    server.faults = 0
    server.switch(401)
    run(MLflowLoggerCallback(server.uri))
    assert server.faults == 0  # Nothing is sent twice.


def test_odd_keys_and_long_values_all_arrive(server):
    metrics = {
        "/val": 1,
        "val": 2,
        "p<5": 3,
        "p>5": 4,
        "p_5": 5,
        "a//b/": 6,
        "..": 7,
        "k" * 300: 8,
        "k" * 301: 9,
    }
    config = {
        "p<5": "a",
        "p>5": "b",
        "long": "x" * 600,
        "longer": "y" * 6000 + "z",
        "path": pathlib.Path("w" * 200),
    }
    logger = MLflowLoggerCallback(server.uri, tags={"/team": 1})
    tune.run(lambda _: metrics, config=config, callbacks=[logger], name="odd", executor="inline", verbose=0)
    _, (run,) = runs_in(server.uri, "odd")
    assert {name: run.data.metrics[key_for(name)] for name in metrics} == metrics
    assert [key_for(name) for name in ("val", "p_5")] == ["val", "p_5"]
    assert run.data.params == {
        key_for("p<5"): "a",
        key_for("p>5"): "b",
        "long": "x" * 600,
        "longer": "y" * 6000,
        "longer.part2": "z",
        "path": repr(config["path"]),
    }
    assert run.data.tags[key_for("/team")] == "1"


def test_experiments_that_share_the_callback_each_get_their_runs(uri):
    logger = MLflowLoggerCallback(uri)
    experiments = {
        name: {"run": climb, "config": {"model": {"rate": 1}}, "stop": {"height": height}}
        for name, height in (("short", 1), ("long", 30))
    }
    tune.run_experiments(experiments, callbacks=[logger], verbose=0)
    for name, height in (("short", 1), ("long", 30)):
        client, (run,) = runs_in(uri, name)
        assert (len(history(client, run, "height")), run.info.status) == (height, "FINISHED")
