import math

import pandas as pd
import pytest
from scheduler_helpers import simulate

import tune
from tune.schedulers import PopulationBasedTraining, PopulationBasedTrainingReplay
from tune.testing import SimulatedExecutor

STEPS = "training_iteration"


def remembers_everything(config, step, previous):
    """The loss depends on the config at every step so far, and the result lists them."""
    loss = 0.9 * previous.get("loss", 1) + abs(config.get("shape", abs)(config["x"]) - 1 / step)
    return {"loss": loss, "used": [*previous.get("used", []), config["x"]]}


def evolve(folder, executor=None, **options):
    scheduler = PopulationBasedTraining(
        STEPS, perturbation_interval=2, hyperparam_mutations={"x": tune.uniform(0, 1)}
    )
    executor = executor or SimulatedExecutor(3, stragglers=2.0, failure_rate=0.05)
    options = {
        "num_samples": 6,
        "stop": {STEPS: 21},
        "max_failures": 100,
        "keep_checkpoints_num": 1,
        **options,
    }
    return simulate(folder, scheduler, remembers_everything, executor=executor, **options).analysis


@pytest.mark.parametrize("checkpoint_every", [None, 1, 3])
def test_every_schedule_is_what_the_weights_were_trained_with(tmp_path, checkpoint_every):
    executor = SimulatedExecutor(3, stragglers=2.0, failure_rate=0.05, checkpoint_every=checkpoint_every)
    analysis = evolve(tmp_path, executor)
    for trial in analysis.trials:
        table = analysis.pbt_schedule(trial.trial_id)
        assert list(table.columns) == ["step", "config", "donor"]
        assert table["donor"][0] is None and set(table["donor"][1:]) <= {
            it.trial_id for it in analysis.trials
        }
        lengths = table["step"].shift(-1, fill_value=table.attrs["last_step"]) - table["step"]
        assert [config["x"] for config in table["config"].repeat(lengths)] == trial.last_result["used"]
    assert len(analysis.pbt_schedule()) > 1


@pytest.mark.parametrize(
    "source",
    [lambda it: it, lambda it: it.experiment_path, lambda it: it.pbt_schedule()],
    ids=["analysis", "folder", "table"],
)
def test_a_replay_reaches_the_same_step_and_score(tmp_path, source):
    analysis = evolve(tmp_path)
    replay = PopulationBasedTrainingReplay(source(analysis))
    executor = SimulatedExecutor(failure_rate=0.1)
    (trial,) = simulate(
        tmp_path, replay, remembers_everything, config={}, executor=executor, max_failures=100
    ).trials
    for key in (STEPS, "loss", "used"):
        assert trial.last_result[key] == analysis.best_result[key]
    assert trial.stop_reason == "max_t"
    assert replay.config == analysis.pbt_schedule()["config"][0]
    assert replay.mutated_keys() == ["x"]


def test_any_trial_can_be_replayed_by_name(tmp_path):
    analysis = evolve(tmp_path)
    worst = max(analysis.trials, key=lambda trial: trial.last_result["loss"])
    scheduler = {"type": "pbt_replay", "source": analysis.experiment_path, "trial_id": worst.trial_id}
    assert (
        simulate(tmp_path, scheduler, remembers_everything).trials[0].last_result["loss"]
        == worst.last_result["loss"]
    )
    with pytest.raises(tune.TuneError, match=r"no trial 'trial_0005'. Did you mean 'trial_00005'"):
        simulate(tmp_path, {**scheduler, "trial_id": "trial_0005"}, remembers_everything)


def test_objects_in_the_schedule_come_from_the_new_runs_config(tmp_path):
    config = {"x": tune.uniform(0, 1), "shape": tune.choice([math.sqrt, math.sin])}
    analysis = evolve(tmp_path, config=config)
    replay = PopulationBasedTrainingReplay(analysis.experiment_path)
    again = simulate(tmp_path, replay, remembers_everything, config=config).analysis
    assert again.best_result["loss"] == analysis.best_result["loss"]
    with pytest.raises(tune.TuneError, match=r"Pass tune.run\(\) the config of the first run"):
        simulate(tmp_path, replay, remembers_everything)


def test_a_change_that_comes_late_is_announced(tmp_path, capsys):
    table = pd.DataFrame({"step": [0, 1, 2], "config": [{"x": 1}, {"x": 2}, {"x": 3}]})
    table.attrs["last_step"] = 5
    executor = SimulatedExecutor(checkpoint_every=3)
    run = simulate(
        tmp_path, PopulationBasedTrainingReplay(table), remembers_everything, executor=executor, verbose=1
    )
    assert run.trials[0].last_result["used"] == [1, 1, 1, 3, 3]
    assert "changes its config late" in "".join(capsys.readouterr())


def test_a_trainable_may_count_its_own_steps(tmp_path):
    def by_tens(config, step, previous):
        return {**remembers_everything(config, step, previous), STEPS: 10 * step}

    scheduler = PopulationBasedTraining(
        STEPS, perturbation_interval=20, hyperparam_mutations={"x": [0.1, 0.3, 0.5]}
    )
    analysis = simulate(tmp_path, scheduler, by_tens, num_samples=4, stop={STEPS: 150}).analysis
    again = simulate(tmp_path, PopulationBasedTrainingReplay(analysis), by_tens).analysis
    assert len(analysis.pbt_schedule()) > 1
    assert again.best_result["used"] == analysis.best_result["used"]


def test_a_folder_and_its_analysis_name_the_same_winner(tmp_path):
    def small_but_costly(config, step, previous):
        return {"loss": config["x"], "cost": 1 / config["x"]}

    options = {"config": {"x": tune.grid_search([0.1, 0.5, 0.9])}, "constraints": ["cost < 5"]}
    analysis = simulate(tmp_path, "fifo", small_but_costly, stop={STEPS: 2}, **options).analysis
    for source in (analysis, analysis.experiment_path):
        again = simulate(tmp_path, PopulationBasedTrainingReplay(source), small_but_costly).analysis
        assert again.best_config == analysis.best_config == {"x": 0.5}
