import math
import statistics
import subprocess
import sys

import pytest
from scheduler_helpers import simulate

import tune
from tune.schedulers import PB2, PopulationBasedTraining

STEPS = "training_iteration"


def moving_target(config, step, previous):
    """Each step pays most when x is near a target that drifts from 0.2 to 0.8."""
    return {"reward": previous.get("reward", 0) + math.exp(-20 * (config["x"] - 0.2 - step / 100) ** 2)}


def run_on_moving_target(folder, scheduler, seed, **options):
    options = {"metric": "reward", "mode": "max", "num_samples": 4, "stop": {STEPS: 60}, **options}
    return simulate(folder, scheduler, moving_target, workers=4, seed=seed, **options)


def test_it_follows_a_moving_optimum_better_than_random_draws(tmp_path):
    shared = {"perturbation_interval": 3, "synch": True}
    modelled = PB2(STEPS, hyperparam_bounds={"x": [0, 1]}, **shared)
    blind = PopulationBasedTraining(
        STEPS, hyperparam_mutations={"x": tune.uniform(0, 1)}, resample_probability=1, **shared
    )
    misses = {}
    for scheduler in (modelled, blind):
        clones = [
            clone for seed in range(4) for clone in run_on_moving_target(tmp_path, scheduler, seed).clones
        ]
        late = [clone for clone in clones if clone.iteration > 10]
        misses[scheduler] = statistics.median(abs(it.config["x"] - 0.2 - it.iteration / 100) for it in late)
    assert misses[modelled] < misses[blind] / 2


def test_values_stay_in_bounds_and_keep_their_type(tmp_path):
    bounds = {
        "x": [0, 1],
        "net": {"width": (8, 16), "lr": tune.loguniform(1e-5, 1e-3), "depth": tune.randint(1, 4)},
    }
    scheduler = PB2(
        STEPS, perturbation_interval=5, hyperparam_bounds=bounds, quantile_fraction=0.5, synch=True
    )
    config = {"x": tune.choice([0, 1]), "net": {"width": 64, "lr": 0.0}}
    clones = run_on_moving_target(tmp_path, scheduler, 0, config=config).clones
    assert len(clones) == 2 * 11
    for clone in clones:
        x, net = clone.config["x"], clone.config["net"]
        assert type(x) is float and 0 <= x <= 1
        assert type(net["width"]) is int and 8 <= net["width"] <= 16
        assert type(net["depth"]) is int and 1 <= net["depth"] <= 3
        assert 1e-5 <= net["lr"] <= 1e-3
    assert all(first.config != second.config for first, second in zip(clones[::2], clones[1::2], strict=True))


def test_it_learns_to_avoid_what_diverges(tmp_path):
    def diverges(config, step, previous):
        return {"loss": math.nan if config["x"] > 0.5 else previous.get("loss", 0) - 1}

    scheduler = PB2(STEPS, perturbation_interval=1, hyperparam_bounds={"x": [0, 1]}, synch=True)
    config = {"x": tune.grid_search([0.1, 0.2, 0.3, 0.9])}
    late = simulate(tmp_path, scheduler, diverges, config=config, stop={STEPS: 40}).clones[10:]
    assert sum(clone.config["x"] > 0.5 for clone in late) < len(late) / 4


def test_a_parameter_that_is_no_number_is_refused(tmp_path):
    with pytest.raises(tune.TuneError, match="'x', which PB2 changes, must be a number, not 'relu'"):
        simulate(tmp_path, PB2(hyperparam_bounds={"x": [0, 1]}), config={"x": "relu"})


def test_numpy_is_loaded_only_with_pb2():
    code = """
import sys, tune.schedulers
assert not {"numpy", "scipy"} & set(sys.modules)
assert tune.schedulers.PB2.__name__ == "PB2" and "scipy" in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
