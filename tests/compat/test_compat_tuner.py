"""`Tuner`, its config classes and `ResultGrid`."""

import shutil
import threading
from pathlib import Path

import pytest

import tune
from tune.compat import CompatWarning
from tune.compat.ray import air, train
from tune.schedulers import ASHAScheduler


def dip(config):
    if config["x"] < 0:
        raise ValueError("x is negative")
    for step in (4, 1, 3, 2):
        tune.report({"loss": config["x"] * step}, checkpoint=tune.Checkpoint.from_dict({"step": step}))


@pytest.mark.parametrize("home", [tune, air, train], ids=["tune", "air", "train"])
def test_fit_returns_every_trials_result_and_does_not_raise(home, tmp_path):
    keep = home.CheckpointConfig(
        num_to_keep=2, checkpoint_score_attribute="loss", checkpoint_score_order="min"
    )
    tuner = tune.Tuner(
        dip,
        param_space={"x": tune.grid_search([2, 1, -1])},
        tune_config=tune.TuneConfig(metric="loss", mode="min"),
        run_config=home.RunConfig(name="dips", storage_path="out", checkpoint_config=keep, verbose=0),
    )
    results = tuner.fit()
    assert tuner.get_results() is results
    assert (len(results), results.num_terminated, results.num_errors) == (3, 2, 1)
    assert "x is negative" in str(results.errors[0]) and results[2].error is results.errors[0]
    assert results.experiment_path == str(tmp_path / "out" / "dips")
    assert list(results.get_dataframe()["config/x"]) == [2, 1, -1]
    assert list(results.get_dataframe("loss", "max")["loss"][:2]) == [8, 4]
    assert results.get_best_result("loss", "max", "all").config == {"x": 2}

    best = results.get_best_result()
    assert (best.config, best.metrics["loss"], best.error) == ({"x": 1}, 2, None)
    assert list(best.metrics_dataframe["loss"]) == [4, 1, 3, 2]
    assert best.checkpoint.to_dict() == {"step": 2}
    assert best.get_best_checkpoint("loss", "min").to_dict() == {"step": 1}
    assert [metrics["loss"] for _, metrics in best.best_checkpoints] == [1, 2]
    assert (best.log_dir / "result.json").exists()
    assert tune.Result.from_path(best.path).metrics["loss"] == 2


def test_each_group_of_settings_reaches_the_run():
    class Flaky(tune.Trainable):
        is_restored = False

        def step(self):
            if self.iteration == 3 and not self.is_restored:
                raise RuntimeError("once")
            return {"score": self.iteration, "folder": str(Path.cwd())}

        def save_checkpoint(self, checkpoint_dir):
            return {}

        def load_checkpoint(self, checkpoint):
            self.is_restored = True

    search = tune.TuneConfig(
        scheduler=ASHAScheduler(metric="score", mode="max", grace_period=9),
        num_samples=2,
        chdir_to_trial_dir=True,
        trial_dirname_creator=lambda trial: f"{trial.trainable_name}-{trial.number}",
    )
    run = tune.RunConfig(
        local_dir="old",
        stop={"training_iteration": 5},
        failure_config=tune.FailureConfig(max_failures=1),
        checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=2, checkpoint_at_end=False),
        verbose=False,
    )
    results = tune.Tuner(Flaky, tune_config=search, run_config=run).fit()
    for number, result in enumerate(results):
        assert result.metrics["folder"] == result.path == str(Path(f"old/Flaky/Flaky-{number}").resolve())
        assert [metrics["training_iteration"] for _, metrics in result.best_checkpoints] == [2, 4]
        assert result.metrics["training_iteration"] == 5
    assert results.num_terminated == 2


def test_fail_fast_raise_makes_fit_raise():
    run = tune.RunConfig(failure_config=tune.FailureConfig(fail_fast="raise"), verbose=0)
    with pytest.raises(tune.TuneError, match="x is negative"):
        tune.Tuner(dip, param_space={"x": -1}, run_config=run).fit()


def test_no_best_result_is_an_error():
    search = tune.TuneConfig(metric="loss", mode="min")
    results = tune.Tuner(dip, param_space={"x": -1}, tune_config=search).fit()
    with pytest.raises(tune.TuneError, match="1 failed"), pytest.warns(UserWarning, match="No trial"):
        results.get_best_result()


def test_restore_continues_a_moved_experiment_from_its_folder_alone(tmp_path):
    def gated(config, gate):
        start = (checkpoint := tune.get_checkpoint()) and checkpoint.to_dict()["step"]
        if not start:
            tune.report({"score": 0}, checkpoint=tune.Checkpoint.from_dict({"step": 1}))
        if config["x"] == 2 and not gate.exists():
            raise RuntimeError("closed")
        tune.report({"score": config["x"], "start": start or 0})

    assert not tune.Tuner.can_restore("tune_results/gated")
    tune.Tuner(
        tune.with_resources(tune.with_parameters(gated, gate=tmp_path / "gate"), {"cpu": 0.5}),
        param_space={"x": tune.grid_search([1, 2])},
        tune_config=tune.TuneConfig(metric="score", mode="max"),
    ).fit()
    shutil.move("tune_results/gated", "moved")
    (tmp_path / "gate").touch()
    assert tune.Tuner.can_restore("moved")
    assert tune.Tuner.restore("moved").get_results().num_errors == 1
    assert tune.Tuner.restore("moved").fit().num_errors == 1

    results = tune.Tuner.restore("moved", resume_errored=True).fit()
    best = results.get_best_result()
    assert (len(results), results.num_errors, best.config, best.metrics["start"]) == (2, 0, {"x": 2}, 1)
    assert results.experiment_path == str(tmp_path / "moved")


def test_restore_takes_a_mended_trainable_and_a_wider_space():
    path = tune.Tuner(dip, param_space={"x": tune.grid_search([1, -1])}).fit().experiment_path
    mended = tune.with_resources(lambda config: {"loss": abs(config["x"]) * 10}, {"cpu": 1})
    with pytest.warns(CompatWarning, match="not restarted from nothing"):
        tuner = tune.Tuner.restore(
            path, mended, restart_errored=True, param_space={"x": tune.grid_search([1, -1, 3])}
        )
    assert [result.metrics["loss"] for result in tuner.fit()] == [2, 10, 30]


def test_restore_goes_on_after_an_edit_and_keeps_the_scores():
    path = (
        tune.Tuner(lambda config: {"loss": 1}, param_space={"x": tune.grid_search([1])}).fit().experiment_path
    )
    tuner = tune.Tuner.restore(path, lambda config: {"loss": 2}, param_space={"x": tune.grid_search([1, 2])})
    assert [result.metrics["loss"] for result in tuner.fit()] == [1, 2]


def test_restore_names_an_option_that_could_not_be_stored():
    lock = threading.Lock()
    run = tune.RunConfig(stop=lambda trial_id, result: lock.locked())
    path = tune.Tuner(dip, param_space={"x": 1}, run_config=run).fit().experiment_path
    with pytest.raises(tune.ConfigError, match="stop could not be stored"):
        tune.Tuner.restore(path)


def test_mistakes_are_named():
    with pytest.raises(tune.ConfigError, match=r"Expected a tune.RunConfig"):
        tune.Tuner(dip, run_config=tune.TuneConfig())
    with pytest.raises(tune.TuneError, match=r"Call fit\(\)"):
        tune.Tuner(dip).get_results()
    with pytest.raises(tune.TuneError, match="no experiment at"):
        tune.Tuner.restore("nowhere")
