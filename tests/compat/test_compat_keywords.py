"""The older keywords of `run`, of schedulers and of searchers, and the older attributes of what comes back."""

import json
import warnings
from pathlib import Path

import pytest

import tune
from tune.compat import CompatWarning
from tune.logger import DEFAULT_LOGGERS, JsonLogger, Logger, LoggerCallback, TBXLoggerCallback, pretty_print
from tune.schedulers import AsyncHyperBandScheduler, FIFOScheduler
from tune.trial import Trial

QUIET = {"verbose": 0, "executor": "inline"}
GRID = {"x": tune.grid_search([3, 1, 2]), "fixed": 0}


def rise_and_fall(config):
    for step in (1, 5, 2):
        tune.report({"score": config["x"] * step}, checkpoint=tune.Checkpoint.from_dict({"step": step}))


def test_renamed_keywords(tmp_path):
    needs = {"cpu": 1, "extra_cpu": 2, "extra_gpu": 0.5}
    analysis = tune.run(
        rise_and_fall, config={"x": 1}, local_dir="old", repeat=2, trial_resources=needs, **QUIET
    )
    assert analysis.experiment_path == str(tmp_path / "old" / "rise_and_fall")
    assert [trial.resources for trial in analysis.trials] == [{"cpu": 3, "gpu": 0.5}] * 2


def test_the_trainable_by_its_old_keyword():
    analysis = tune.run(run_or_experiment=rise_and_fall, config={"x": 2}, **QUIET)
    assert analysis.trials[0].last_result["score"] == 4


def test_an_experiment_object_runs_with_its_own_options():
    experiment = tune.Experiment("named", rise_and_fall, config={"x": 2}, local_dir="old", stop={"score": 10})
    analysis = tune.run(experiment, num_samples=2, **QUIET)
    assert [trial.last_result["score"] for trial in analysis.trials] == [10, 10]
    assert analysis.experiment_path.endswith("old/named")


def test_run_experiments_takes_an_old_spec():
    def old(config, reporter):
        reporter(mean_accuracy=config["x"])

    tune.register_trainable("old_spec", old)
    spec = {"run": "old_spec", "repeat": 2, "local_dir": "old", "config": {"x": tune.grid_search([1, 2])}}
    with pytest.warns(CompatWarning, match="queue_trials"):
        trials = tune.run_experiments({"first": spec}, verbose=False, queue_trials=True)
    assert sorted(trial.last_result["mean_accuracy"] for trial in trials) == [1, 1, 2, 2]


def test_an_old_and_a_new_keyword_must_agree():
    with pytest.raises(tune.ConfigError, match="local_dir and storage_path"):
        tune.run(rise_and_fall, local_dir="a", storage_path="b")


def test_a_meaningless_keyword_warns_once_at_the_callers_line():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            tune.run(
                rise_and_fall, config={"x": 1}, queue_trials=True, sync_config=tune.SyncConfig(), **QUIET
            )
    ours = [warning for warning in caught if warning.category is CompatWarning]
    assert [str(warning.message).split("=")[0] for warning in ours] == ["queue_trials", "sync_config"]
    assert {warning.filename for warning in ours} == {__file__}


def test_a_keyword_that_would_change_the_run_is_refused():
    with pytest.raises(tune.TuneError, match=r"trial_executor=.*executor="):
        tune.run(rise_and_fall, trial_executor=object())


@pytest.mark.parametrize(("word", "retries"), [("AUTO", False), ("LOCAL", False), ("AUTO+ERRORED", True)])
def test_words_for_resuming(word, retries):
    def needs_a_file(config):
        return {"size": len(Path("data").read_text())}

    tune.run(needs_a_file, resume=word, raise_on_failed_trial=False, **QUIET)
    Path("data").write_text("abc")
    (trial,) = tune.run(needs_a_file, resume=word, raise_on_failed_trial=False, **QUIET).trials
    assert trial.status == (Trial.TERMINATED if retries else Trial.ERROR)


@pytest.mark.parametrize(
    "scheduler",
    [
        lambda: AsyncHyperBandScheduler(reward_attr="score", reduction_factor=2),
        lambda: tune.create_scheduler("async_hyperband", reward_attr="score", reduction_factor=2),
        lambda: {"type": "asha", "reward_attr": "score", "reduction_factor": 2},
    ],
)
def test_reward_attr_is_a_metric_to_maximise(scheduler):
    analysis = tune.run(rise_and_fall, config=GRID, scheduler=scheduler(), **QUIET)
    assert analysis.best_config["x"] == 3
    assert analysis.trials[1].stop_reason == "scheduler"


def test_reward_attr_cannot_be_minimised():
    with pytest.raises(tune.ConfigError, match="Keep one"):
        AsyncHyperBandScheduler(reward_attr="loss", mode="min")


def test_an_old_hyperopt_search_with_its_native_space():
    from hyperopt import hp

    from tune.suggest.hyperopt import HyperOptSearch

    with pytest.warns(CompatWarning, match="use_early_stopped_trials"):
        search = HyperOptSearch(
            {"x": hp.uniform("x", 0, 1)},
            max_concurrent=2,
            reward_attr="score",
            points_to_evaluate=[{"x": 0.25}],
            random_state_seed=1,
            use_early_stopped_trials=True,
        )
    analysis = tune.run(rise_and_fall, search_alg=search, num_samples=4, **QUIET)
    values = [trial.config["x"] for trial in analysis.trials]
    assert (values[0], len(set(values)), analysis.best_config["x"]) == (0.25, 4, max(values))


def test_a_scheduler_written_for_rays_runner_is_refused():
    class Custom(FIFOScheduler):
        def on_trial_result(self, trial_runner, trial, result):
            return "STOP"

    with pytest.raises(tune.TuneError, match=r"Custom.on_trial_result.*decide\(trial, result\)"):
        tune.run(rise_and_fall, scheduler=Custom())


def test_old_attributes_of_an_analysis_and_its_trials():
    path = tune.run(rise_and_fall, config=GRID, metric="score", mode="max", **QUIET).experiment_path
    analysis = tune.Analysis(path)
    best = analysis.get_best_trial("score", "max", "all")
    assert analysis.get_best_logdir("score", "min") == analysis.trials[1].path
    assert analysis.best_logdir == analysis.best_path == best.logdir == best.local_path
    assert list(analysis.trial_dataframes[best.logdir]["score"]) == [3, 15, 6]
    assert list(analysis.best_dataframe["score"]) == list(
        analysis.fetch_trial_dataframes()[best.logdir]["score"]
    )
    assert list(analysis.best_result_df["score"]) == [analysis.results[best.trial_id]["score"]] == [6]
    assert analysis.get_all_configs(prefix=True)[best.logdir] == {"config/x": 3, "config/fixed": 0}
    saved = analysis.get_trial_checkpoints_paths(best.logdir, "score")
    assert [score for _, score in saved] == [3, 15, 6]
    assert analysis.get_best_checkpoint(best.logdir, "score", "max", return_path=True) == saved[1][0]
    assert (
        analysis.get_last_checkpoint().to_dict()
        == best.checkpoint.to_air_checkpoint().to_dict()
        == {"step": 2}
    )
    assert (best.trainable_name, best.evaluated_params, best.experiment_tag) == (
        "rise_and_fall",
        {"x": 3},
        "0_x=3",
    )
    assert [best.metric_analysis["score"][key] for key in ("min", "max", "avg", "last")] == [3, 15, 8, 6]


def test_a_logger_callback_hears_of_each_stage():
    heard = []

    class Listener(LoggerCallback):
        def log_trial_start(self, trial):
            heard.append(Path(trial.logdir).is_dir())

        def log_trial_result(self, iteration, trial, result):
            heard.append(result["score"])

        def log_trial_save(self, trial):
            heard.append("save")

        def log_trial_end(self, trial, failed=False):
            heard.append("failed" if failed else "end")

    config, callbacks = {"x": tune.grid_search([1, None])}, [Listener(), TBXLoggerCallback()]
    tune.run(rise_and_fall, config=config, callbacks=callbacks, raise_on_failed_trial=False, **QUIET)
    assert heard == [True, 1, "save", 5, "save", 2, "save", "end", True, "failed"]


@pytest.mark.parametrize(("built_in", "has_csv"), [(DEFAULT_LOGGERS, True), ((JsonLogger,), False)])
def test_logger_classes(built_in, has_csv):
    class Scores(Logger):
        def _init(self):
            self.scores = [self.config["x"]]

        def on_result(self, result):
            self.scores.append(result["score"])

        def close(self):
            Path(self.logdir, "scores").write_text(json.dumps(self.scores))

    (trial,) = tune.run(rise_and_fall, config={"x": 2}, loggers=(*built_in, Scores), **QUIET).trials
    assert json.loads(Path(trial.logdir, "scores").read_text()) == [2, 2, 10, 4]
    assert Path(trial.logdir, "result.json").exists()
    assert Path(trial.logdir, "progress.csv").exists() == has_csv


def test_cli_reporter_chooses_the_columns(capsys):
    with pytest.warns(CompatWarning, match="sort_by_metric"):
        reporter = tune.CLIReporter(
            parameter_columns={"x": "ex"}, max_report_frequency=0, sort_by_metric=True
        )
    reporter.add_metric_column("score", "points")
    tune.run(rise_and_fall, config=GRID, progress_reporter=reporter, executor="inline")
    printed = capsys.readouterr()
    assert ["trial", "status", "step", "points", "ex"] in map(
        str.split, (printed.out + printed.err).splitlines()
    )
    with pytest.raises(TypeError, match="Did you mean 'metric_columns'"):
        tune.CLIReporter(metric_column=["score"])


def test_dict_helpers():
    from tune.utils import flatten_dict, merge_dicts, unflatten_dict

    nested = {"a": {"b": 1, "c/d": 2}}
    assert flatten_dict(nested, ".") == {"a.b": 1, "a.c/d": 2}
    assert unflatten_dict(flatten_dict(nested, "."), ".") == nested
    assert merge_dicts(nested, {"a": {"b": 5}}) == {"a": {"b": 5, "c/d": 2}}
    assert pretty_print({"config": {}, "loss": {"mean": 0.5}}) == "loss:\n  mean: 0.5\n"


def test_a_file_uri_is_a_path(tmp_path):
    analysis = tune.run(rise_and_fall, config=GRID, storage_path=f"file://{tmp_path}/a b", verbose=0)
    assert analysis.experiment_path == str(tmp_path / "a b" / "rise_and_fall")
    uri = f"file://{analysis.experiment_path}"
    assert tune.Tuner.can_restore(uri) and len(tune.Tuner.restore(uri).get_results()) == 3
    opened = tune.ExperimentAnalysis(experiment_checkpoint_path=uri)
    assert opened.get_best_trial("score", "max", filter_nan_and_inf=True).config["x"] == 3
    start = opened.trials[0].checkpoint.uri
    again = tune.run(lambda config: tune.get_checkpoint().to_dict(), restore=start, **QUIET)
    assert again.trials[0].last_result["step"] == 2


def test_a_checkpoints_metadata_travels_with_it(tmp_path):
    def train(config):
        (folder := tmp_path / "saved").mkdir()
        checkpoint = tune.Checkpoint.from_directory(folder)
        assert checkpoint.get_metadata() == {}
        checkpoint.set_metadata({"epoch": 1, "fold": 2})
        checkpoint.update_metadata({"epoch": 3})
        tune.report(score=1, checkpoint=checkpoint)

    assert tune.run(train, **QUIET).trials[0].checkpoint.get_metadata() == {"epoch": 3, "fold": 2}


def test_a_function_of_spec_is_a_constant_without_the_launcher():
    config = {"describe": lambda spec: 7}
    analysis = tune.run(lambda config: {"score": config["describe"](None)}, config=config, **QUIET)
    assert analysis.trials[0].last_result["score"] == 7


def test_a_searcher_has_no_state_of_its_own_to_save():
    searcher = tune.search.TPESearch()
    with pytest.warns(CompatWarning, match="save writes nothing.*resume=True"):
        searcher.save("state.pkl")
    with pytest.raises(tune.TuneError, match="resume=True"):
        searcher.restore_from_dir(".")
