"""Every way that a function has ever reported and saved."""

import functools
from pathlib import Path

import pytest

import tune
from tune.compat.keywords import todays_options
from tune.compat.ray import air, train
from tune.compat.ray.air import session
from tune.compat.translate import translated
from tune.schedulers import PopulationBasedTraining
from tune.shipping.wrappers import wrapped
from tune.spec.older_names import has_older_options, is_older_trainable

GRID = {"x": tune.grid_search([1, 3])}


def with_keywords(config):
    for step in (1, 2):
        tune.report(score=config["x"] * step)


def with_a_dict(config):
    for step in (1, 2):
        tune.report({"score": config["x"] * step})


def with_track(config):
    for step in (1, 2):
        tune.track.log(score=config["x"] * step)


def with_air(config):
    for step in (1, 2):
        session.report({"score": config["x"] * step})


def with_train(config):
    for step in (1, 2):
        train.report({"score": config["x"] * step})


def with_reporter(config, reporter):
    for step in (1, 2):
        reporter(score=config["x"] * step)


@pytest.mark.parametrize(
    "style", [with_keywords, with_a_dict, with_track, with_air, with_train, with_reporter]
)
def test_each_style_of_reporting(style):
    analysis = tune.run(style, config=GRID, metric="score", mode="max", verbose=0, executor="inline")
    assert [list(frame["score"]) for frame in analysis.trial_dataframes.values()] == [[1, 2], [3, 6]]
    assert analysis.best_config == {"x": 3}
    assert Path(analysis.experiment_path).name == style.__name__


def test_a_reporter_gets_the_totals_that_early_ray_worked_out():
    def count(config, reporter):
        while True:
            reporter(timesteps_this_iter=10, mean_loss=0.5, folder=reporter.logdir)

    (trial,) = tune.run(count, stop={"timesteps_total": 30}, verbose=0).trials
    result = trial.last_result
    assert (result["training_iteration"], result["neg_mean_loss"], result["folder"]) == (
        3,
        -0.5,
        trial.logdir,
    )


def counting_with_checkpoint_dir(config, checkpoint_dir=None, fail_at=None):
    start = int(Path(checkpoint_dir, "step").read_text()) if checkpoint_dir else 0
    for step in range(start + 1, 5):
        if step == fail_at and not start:
            raise RuntimeError("once")
        with tune.checkpoint_dir(step) as folder:
            Path(folder, "step").write_text(str(step))
        tune.report(step=step, start=start)


@pytest.mark.parametrize("bind", [functools.partial, tune.with_parameters])
def test_a_checkpoint_dir_argument_brings_a_failed_trial_back(bind):
    analysis = tune.run(bind(counting_with_checkpoint_dir, fail_at=3), max_failures=1, verbose=0)
    (trial,), (frame,) = analysis.trials, analysis.trial_dataframes.values()
    assert list(zip(frame["step"], frame["start"], strict=True)) == [(1, 0), (2, 0), (3, 2), (4, 2)]
    assert Path(trial.checkpoint.value, "step").read_text() == "4"
    assert trial.checkpoint.dir_or_data == trial.checkpoint.path


def test_pbt_clones_a_function_that_takes_a_checkpoint_dir():
    def climb(config, checkpoint_dir=None):
        height = float(Path(checkpoint_dir, "height").read_text()) if checkpoint_dir else 0.0
        while True:
            height += config["rate"]
            with tune.checkpoint_dir(step=0) as folder:
                Path(folder, "height").write_text(str(height))
            tune.report(height=height)

    pbt = PopulationBasedTraining(
        time_attr="training_iteration",
        reward_attr="height",
        perturbation_interval=2,
        hyperparam_mutations={"rate": [1, 100]},
        synch=True,
    )
    config = {"rate": tune.grid_search([1, 100])}
    analysis = tune.run(climb, config=config, scheduler=pbt, stop={"training_iteration": 4}, verbose=0)
    assert all(trial.last_result["height"] > 200 for trial in analysis.trials)


@pytest.mark.parametrize("every_step", [False, True])
def test_a_checkpoint_saved_after_the_last_report_is_kept(every_step):
    def save_last(config):
        for step in (1, 2):
            tune.report(step=step)
            if every_step or step == 2:
                with tune.checkpoint_dir(step) as folder:
                    Path(folder, "step").write_text(str(step))

    (trial,) = tune.run(save_last, verbose=0).trials
    assert Path(trial.checkpoint.path, "step").read_text() == "2"
    assert trial.last_result["training_iteration"] == 2


def test_make_checkpoint_dir_and_save_checkpoint():
    def save(config):
        path = Path(tune.make_checkpoint_dir(step=1), "model")
        path.write_text("weights")
        tune.save_checkpoint(str(path))
        tune.report(score=1)
        tune.report(score=2)

    (trial,) = tune.run(save, verbose=0, executor="inline").trials
    assert Path(trial.checkpoint.path, "model").read_text() == "weights"
    assert trial.checkpoint.metrics["score"] == 1


def test_save_checkpoint_refuses_a_path_of_its_own(tmp_path):
    with pytest.raises(tune.TuneError, match=r"needs a path from tune.make_checkpoint_dir"):
        tune.run(lambda _: tune.save_checkpoint(str(tmp_path)), verbose=0, executor="inline")


@pytest.mark.parametrize(("calls", "checkpoints"), [(session, air), (train, train)], ids=["air", "train"])
def test_air_and_train_checkpoints_reach_a_retried_trial(calls, checkpoints):
    def once(config):
        if (checkpoint := calls.get_checkpoint()) is None:
            calls.report({"found": 0}, checkpoint=checkpoints.Checkpoint.from_dict({"epoch": 7}))
            raise RuntimeError("once")
        calls.report({"found": checkpoint.to_dict()["epoch"]})

    (trial,) = tune.run(once, max_failures=1, verbose=0).trials
    assert trial.last_result["found"] == 7


def test_the_getters_of_every_age_agree():
    def ask(config):
        context = train.get_context()
        return {
            "ids": [
                tune.get_trial_id(),
                session.get_trial_id(),
                context.get_trial_id(),
                tune.track.trial_id(),
            ],
            "folders": [tune.get_trial_dir(), session.get_trial_dir(), context.get_trial_dir()],
            "names": [tune.get_trial_name(), context.get_trial_name(), context.get_experiment_name()],
            "resources": context.get_trial_resources().required_resources,
            "rank": context.get_world_rank(),
            "enabled": tune.is_session_enabled(),
        }

    (trial,) = tune.run(ask, resources_per_trial={"cpu": 0.5}, verbose=0).trials
    result = trial.last_result
    assert (set(result["ids"]), set(result["folders"])) == ({trial.trial_id}, {trial.path})
    assert result["names"] == [trial.name, trial.name, "ask"]
    assert (result["resources"], result["rank"], result["enabled"]) == ({"CPU": 0.5}, 0, True)
    assert not tune.is_session_enabled()


def test_a_registered_name_may_stand_for_an_old_function():
    tune.register_trainable("old_by_name", with_reporter)
    analysis = tune.run("old_by_name", config={"x": 2}, verbose=0, executor="inline")
    assert analysis.trials[0].last_result["score"] == 4


def own_folder(config, checkpoint_dir="models"):
    return {"folder": checkpoint_dir}


def supplied(config, reporter, checkpoint_dir=None):
    return {"given": [reporter, checkpoint_dir]}


@pytest.mark.parametrize(
    "trainable",
    [
        with_keywords,
        own_folder,
        tune.with_parameters(supplied, reporter=1, checkpoint_dir="a"),
        functools.partial(supplied, reporter=1, checkpoint_dir="a"),
        "json:dumps",
    ],
)
def test_todays_calls_pass_untouched(trainable):
    options = {
        "config": {"a": 1},
        "resume": "errored",
        "loggers": ["json"],
        "resources_per_trial": {"cpu": 1},
    }
    given = wrapped(trainable)
    assert not has_older_options(options) and not is_older_trainable(given)
    same, kept = translated(given, todays_options(options))
    assert same is given
    assert kept == options


def test_a_context_answers_for_its_own_trial_wherever_it_is(run_here):
    contexts = []
    run_here(lambda config: contexts.append(tune.get_context()), executor="inline", num_samples=2)
    assert [context.get_trial_id() for context in contexts] == ["trial_00000", "trial_00001"]
