import math
import pickle
import warnings

import pytest

import tune
from tune.analysis.summary import closing_summary

CURVES = {"late": [5, 4, 1], "early": [0, 3, 3], "steady": [1.5, 1.5, 1.5], "diverged": [2, 2, math.nan]}


def train(config):
    for loss in CURVES[config["model"]["curve"]]:
        tune.report(loss=loss, val={"gain": -loss})


@pytest.fixture
def analysis(run_here):
    config = {"model": {"curve": tune.grid_search(list(CURVES))}}
    return tune.ExperimentAnalysis(
        run_here(train, config=config, metric="loss", mode="min", executor="inline").experiment_path
    )


@pytest.mark.parametrize(
    ("arguments", "curve"),
    [
        ((), "late"),
        (("loss", "min", "all"), "early"),
        (("loss", "min", "avg"), "steady"),
        (("loss", "max"), "early"),
        (("val/gain", "max"), "late"),
    ],
)
def test_the_best_by_scope_metric_and_mode(analysis, arguments, curve):
    assert analysis.get_best_config(*arguments) == {"model": {"curve": curve}}


def test_frames(analysis):
    assert analysis.results_df.loc[
        "trial_00001", ["loss", "val/gain", "config/model/curve", "status"]
    ].tolist() == [3, -3, "early", "TERMINATED"]
    assert analysis.dataframe("loss", "min")["loss"].tolist() == [1, 0, 1.5, 2]
    assert analysis.trial_dataframes["trial_00000"]["loss"].tolist() == [5, 4, 1]


def test_mistakes_are_explained(analysis, tmp_path):
    with pytest.warns(UserWarning, match="Did you mean 'val/gain'"):
        assert analysis.get_best_trial("val/gian", "max") is None
    with pytest.raises(tune.TuneError, match="mode="):
        analysis.get_best_trial("val/gain")
    with pytest.raises(tune.TuneError, match=r"holds experiments but is not one.*exp"):
        tune.ExperimentAnalysis(tmp_path)
    with pytest.raises(tune.TuneError, match="Did you mean 'exp'"):
        tune.ExperimentAnalysis(tmp_path / "exps")


def test_a_running_experiment_can_be_read(run_here, tmp_path):
    def looks_at_itself(config):
        tune.report(loss=3)
        live = tune.ExperimentAnalysis(tmp_path / "exp")
        tune.report(loss=2, seen=(live.best_trial.status.value, live.best_result["loss"]))

    assert run_here(looks_at_itself, metric="loss", mode="min").best_result["seen"] == ("RUNNING", 3)


def test_opening_an_experiment_never_unpickles(run_here, monkeypatch):
    path = run_here(lambda config: 1, config={"f": tune.choice([math.sqrt])}, mode="min").experiment_path
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(pickle, name, lambda *_: pytest.fail("unpickled"))
    opened = tune.ExperimentAnalysis(path)
    assert (
        str(opened.best_config["f"]) == str(opened.trial_dataframes["trial_00000"]["config/f"][0]) == "sqrt"
    )


def test_a_misspelt_metric_is_never_passed_over(run_here, tmp_path):
    def saves(config):
        tune.report({"loss": 1, "gain": 2}, checkpoint=tune.Checkpoint.from_dict({}))

    analysis = run_here(saves, metric="loss", mode="min", executor="inline")
    for ask in (analysis.get_best_config, analysis.get_best_checkpoint, analysis.dataframe):
        with pytest.warns(UserWarning, match="Did you mean 'gain'") as caught:
            ask(metric="gian", mode="max")
        assert [each.filename for each in caught] == [__file__]
    for ask in (tune.ExperimentAnalysis.report, tune.ExperimentAnalysis.importance):
        with pytest.raises(tune.ConfigError, match="Did you mean 'gain'"):
            ask(tune.ExperimentAnalysis(analysis.experiment_path, "gian", "max"))
    assert not (tmp_path / "exp" / "report.html").exists()


def test_arguments_of_the_wrong_kind_are_explained(analysis):
    with pytest.raises(tune.ConfigError, match="There is no trial 3"):
        analysis.get_best_checkpoint(3)
    with pytest.raises(tune.ConfigError, match="one result's name"):
        analysis.get_best_trial(["loss", "val/gain"], "min")


def test_a_default_metric_and_a_default_mode_each_work_alone(analysis, run_here):
    assert tune.ExperimentAnalysis(analysis.experiment_path, "loss").default_mode == "min"
    config = {"model": {"curve": tune.grid_search(list(CURVES))}}
    path = run_here(train, config=config, executor="inline").experiment_path
    best = tune.ExperimentAnalysis(path, default_mode="max").get_best_config("loss")
    assert best == {"model": {"curve": "early"}}


def test_a_schedule_stands_as_it_was_when_opened(run_here, tmp_path):
    opened = []

    def opens_itself(config):
        tune.report(loss=3)
        opened.append(tune.ExperimentAnalysis(tmp_path / "exp"))
        tune.report(loss=2)

    run_here(opens_itself, metric="loss", mode="min", executor="inline")
    assert opened[0].pbt_schedule().attrs["last_step"] == 1


def test_the_closing_summary_leaves_the_warning_filters_alone(run_here, monkeypatch):
    """Experiments side by side close on several threads, and `catch_warnings` is not safe there."""
    with monkeypatch.context() as patch:
        analysis = run_here(lambda config: {"loss": math.nan}, metric="loss", mode="min", executor="inline")
        patch.setattr(warnings, "catch_warnings", None)
        assert "No trial has a number for 'loss'." in closing_summary(analysis.view, has_tensorboard=False)


def test_steps_that_are_not_numbers_still_lead_to_the_nearest_checkpoint(run_here):
    def names_its_steps(config):
        for name in ("warm", "main"):
            tune.report({"loss": 1, "training_iteration": name}, checkpoint=tune.Checkpoint.from_dict({}))
        tune.report({"loss": 0, "training_iteration": "final"})

    analysis = run_here(names_its_steps, metric="loss", mode="min", executor="inline", verbose=1)
    with pytest.warns(UserWarning, match="This one is from step main"):
        assert analysis.best_checkpoint.metrics["training_iteration"] == "main"
    analysis.report()
