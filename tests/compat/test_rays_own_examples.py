"""The examples inside the installed Ray, run where they lie."""

import importlib.util
import os
from pathlib import Path

import pytest

import tune

EXAMPLES = Path(importlib.util.find_spec("ray").origin).parent / "tune" / "examples"

# Their steps are sleeps of a tenth of a second, which would add up to minutes.
WITHOUT_PAUSES = "import time\nsleep = time.sleep\ntime.sleep = lambda s: sleep(0 if s == 0.1 else s)\n"


def run_example(name, launch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_PAUSES)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    done = launch(EXAMPLES / f"{name}.py", "--smoke-test", environment={"PYTHONPATH": path})
    (folder,) = (tmp_path / "ray_results").iterdir()
    return done, tune.ExperimentAnalysis(folder)


@pytest.mark.parametrize(
    ("name", "trials", "metric", "best", "steps"),
    [
        ("tune_basic_example", 10, "mean_loss", min, 5),
        ("async_hyperband_example", 20, "mean_loss", min, 1),
        ("hyperband_function_example", 20, "episode_reward_mean", max, 10),
        ("pbt_function", 8, "mean_accuracy", max, 10),
        ("pbt_example", 8, "mean_accuracy", max, 10),
        ("logging_example", 5, "mean_loss", min, 1),
        ("custom_func_checkpointing", 5, "mean_loss", min, 1),
        ("hyperopt_conditional_search_space_example", 10, "mean_loss", min, 100),
        ("nevergrad_example", 10, "mean_loss", min, 100),
        ("bayesopt_example", 10, "mean_loss", min, 100),
        ("optuna_example", 10, "mean_loss", min, 100),
        ("pb2_example", 8, "mean_accuracy", max, 30),
    ],
)
def test_it_runs_and_prints_its_best_config(name, trials, metric, best, steps, launch, tmp_path):
    done, analysis = run_example(name, launch, tmp_path)
    assert [trial.status for trial in analysis.trials] == ["TERMINATED"] * trials
    assert max(trial.last_result["training_iteration"] for trial in analysis.trials) == steps
    assert analysis.best_result[metric] == best(trial.last_result[metric] for trial in analysis.trials)
    assert str(analysis.best_config) in done.stdout


def test_the_example_with_two_objectives_prints_the_best_for_each(launch, tmp_path):
    done, analysis = run_example("optuna_multiobjective_example", launch, tmp_path)
    assert [trial.status for trial in analysis.trials] == ["TERMINATED"] * 10
    for metric, best in (("loss", min), ("gain", max)):
        winner = best(analysis.trials, key=lambda trial: trial.last_result[metric])
        assert winner in analysis.pareto_front
        assert f"for {metric} found were:  {winner.config}" in done.stdout
