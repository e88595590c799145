import mlflow
import pytest

import tune
from tune.integration.mlflow import MLflowLoggerCallback, mlflow_mixin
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
    assert good.data.metrics["top_1/half"] == 2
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
