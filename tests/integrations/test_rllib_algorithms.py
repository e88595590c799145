import json
import os
import textwrap
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import tune
from tune.schedulers import PopulationBasedTraining

RETURN = "env_runners/episode_return_mean"
RATE = "learners/default_policy/default_optimizer_learning_rate"
SMALL = {"num_env_runners": 0, "train_batch_size_per_learner": 200, "minibatch_size": 100, "num_epochs": 1}


def test_ppo_reaches_150_on_cartpole_from_the_example_file(examples, python):
    python("-c", "from tune.cli.main import main; main()", "run", examples / "cartpole_ppo.yaml")
    analysis = tune.ExperimentAnalysis("tune_results/cartpole_ppo")
    assert analysis.best_result[RETURN] >= 150
    returns = analysis.trial_dataframes[analysis.best_trial.trial_id][RETURN]
    assert (returns[:-1] < 150).all() and returns[0] < 50
    assert analysis.best_result["episode_reward_mean"] == analysis.best_result[RETURN]
    assert Path(analysis.best_checkpoint.path, "rllib_checkpoint.json").exists()
    assert not Path("~/ray_results").expanduser().exists()


def test_the_manuals_file_trains_as_many_steps_with_a_pause(recipe, pausing):
    options = YAML(typ="safe").load(recipe("RLlib"))
    config = {**SMALL, "env": options["env"], "lr": options["config"]["lr"]["grid_search"][0]}
    stop = {**options["stop"], "training_iteration": 3}
    analysis = tune.run(options["run"], config=config, stop=stop, scheduler=pausing(1), verbose=0)
    (frame,) = analysis.trial_dataframes.values()
    assert analysis.trials[0].attempt == 2
    assert list(frame["timesteps_total"]) == [200, 400, 600]
    assert list(frame[RATE]) == pytest.approx([3e-4] * 3)


def test_a_clone_on_rllibs_old_api_stack_has_its_own_config():
    from ray.rllib.algorithms.ppo import PPOConfig

    from tune.integration.rllib import trainable_for

    def algorithm(**settings):
        config = PPOConfig().api_stack(
            enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False
        )
        config = config.environment("CartPole-v1").env_runners(num_env_runners=0).training(**settings)
        return trainable_for("PPO")(config.to_dict())

    donor = algorithm(lr=1e-3, clip_param=0.3)
    try:
        os.mkdir("saved")
        donor.save_checkpoint(os.path.abspath("saved"))
        clone = algorithm(lr=5e-5, clip_param=0.1)
        clone.load_checkpoint(os.path.abspath("saved"))
        policy = clone.algorithm.get_policy()
        assert (policy.config["clip_param"], policy._optimizers[0].param_groups[0]["lr"]) == (0.1, 5e-5)
        clone.cleanup()
    finally:
        donor.cleanup()


def test_pbt_clones_an_algorithm_and_its_new_learning_rate_takes_effect():
    # The trial with the larger batch is sure to lead on this metric.
    pbt = PopulationBasedTraining(
        time_attr="training_iteration",
        metric="timesteps_total",
        mode="max",
        perturbation_interval=1,
        hyperparam_mutations={"lr": tune.loguniform(1e-5, 1e-2)},
        synch=True,
    )
    config = {
        **SMALL,
        "env": "CartPole-v1",
        "lr": 1e-3,
        "train_batch_size_per_learner": tune.grid_search([200, 600]),
    }
    clone, donor = tune.run(
        "PPO", config=config, scheduler=pbt, stop={"training_iteration": 2}, verbose=0
    ).trials
    assert clone.last_result["timesteps_total"] == donor.last_result["timesteps_total"] == 1200
    assert donor.last_result[RATE] == pytest.approx(1e-3)
    assert clone.last_result[RATE] == pytest.approx(clone.config["lr"])
    assert clone.config["lr"] != pytest.approx(1e-3)


def test_an_unedited_script_with_a_config_object_its_own_environment_and_a_remote_runner(python):
    script = """
        import json, os
        import gymnasium, psutil, ray
        from ray import air, tune
        from ray.rllib.algorithms.dqn import DQN, DQNConfig
        from ray.tune.registry import register_env

        def short_pole(env_config):
            if env_config.worker_index:
                heads = [p for p in psutil.Process().parent().parent().children() if p.name() == "gcs_server"]
                with open(env_config["file"], "w") as file:
                    json.dump({"home": os.environ["HOME"], "head": heads[0].environ()["HOME"], "pid": heads[0].pid}, file)
            return gymnasium.make("CartPole-v1", max_episode_steps=5)

        ray.init(num_cpus=2)
        register_env("short_pole", short_pole)
        config = DQNConfig().environment("short_pole", env_config={"file": os.path.abspath("seen.json")})
        config = config.env_runners(num_env_runners=1).reporting(min_sample_timesteps_per_iteration=50)
        run_config = air.RunConfig(name="dqn", storage_path="out", stop={"training_iteration": 1})
        tune.Tuner(DQN, param_space=config, run_config=run_config).fit()
    """
    Path("script.py").write_text(textwrap.dedent(script))
    python("-m", "tune.compat", "script.py")
    (trial,) = tune.ExperimentAnalysis("out/dqn").trials
    assert (trial.error, trial.last_result[RETURN], trial.resources) == (None, 5, {"cpu": 2})
    seen = json.loads(Path("seen.json").read_text())
    assert seen["home"] == os.environ["HOME"] != seen["head"]
    assert not Path(seen["head"]).exists()
    assert not Path(f"/proc/{seen['pid']}").exists()


def test_the_trials_ray_is_kept_from_calling_out_whatever_the_environment_says(monkeypatch):
    import ray

    from tune.integration._private_ray import private_ray

    for name in (
        "RAY_USAGE_STATS_ENABLED",
        "RAY_USAGE_STATS_REPORT_URL",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER",
    ):
        monkeypatch.delenv(name)
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", True)
    before, seen = dict(os.environ), {}

    def instead_of_starting(**arguments):
        bootstrap = Path("~/ray_bootstrap_config.yaml").expanduser()
        is_open = ray._private.ray_constants.ENABLE_RAY_CLUSTER
        seen.update(arguments, **os.environ, bootstrap=bootstrap.read_text(), is_open=is_open)

    monkeypatch.setattr(ray, "init", instead_of_starting)
    with private_ray({"CPU": 1}):
        assert dict(os.environ) == before
    assert seen["HOME"] != before["HOME"] and "local" in seen["bootstrap"]
    assert (seen["address"], seen["include_dashboard"], seen["is_open"]) == ("local", False, False)
    assert (seen["RAY_USAGE_STATS_ENABLED"], seen["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"]) == ("0", "0")
    assert seen["RAY_USAGE_STATS_REPORT_URL"] == "file:///dev/null"


def test_mistakes_are_named():
    with pytest.raises(tune.ConfigError, match=r"does not have A2C.*PPO"):
        tune.run("A2C", config={"env": "CartPole-v1"})
    with pytest.raises(tune.TuneError, match="minibatch_size"):
        tune.run("PPO", config={**SMALL, "env": "CartPole-v1", "minibatch_size": 10**6}, verbose=0)
    with pytest.raises(tune.TuneError, match="env runners could start with env='CartPol-v1'"):
        tune.run("PPO", config={**SMALL, "env": "CartPol-v1", "num_env_runners": 1}, verbose=0)
