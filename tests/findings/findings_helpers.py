"""Small experiments with a known truth."""

import importlib.util
import random
from pathlib import Path

import tune
from tune.testing import SimulatedExecutor, SimulatedTrainable

ROOT = Path(__file__).parents[2]
ASHA = {"type": "asha", "max_t": 9, "grace_period": 1, "reduction_factor": 3}


def run(folder, trainable, config, **options):
    quiet = {"verbose": 0, "loggers": [], "executor": "inline", "seed": 0, "name": "study"}
    goal = {"metric": "loss", "mode": "min"}
    return tune.run(trainable, config=config, storage_path=str(folder), **{**quiet, **goal, **options})


def simulate(folder, model, config, **options):
    return run(
        folder, SimulatedTrainable(model), config, **{"executor": SimulatedExecutor(cpus=4), **options}
    )


def noise(*keys):
    """Standard normal, and fixed by the trial's seed."""
    return random.Random(repr((tune.get_context().seed, keys))).gauss(0, 1)


def is_fresh():
    """For a search of three trials."""
    return int(tune.get_context().trial_id[-5:]) >= 3


def lucky_second(config):
    """The truth is x, but the search sees x=2 far ahead."""
    loss = config["x"] + 0.05 * noise(config["x"]) - (2 if config["x"] == 2 and not is_fresh() else 0)
    tune.report({"loss": loss}, checkpoint=tune.Checkpoint.from_dict({"x": config["x"]}))


def three():
    return {"x": tune.grid_search([1, 2, 3])}


def benchmark():
    spec = importlib.util.spec_from_file_location("findings_benchmark", ROOT / "benchmarks" / "findings.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
