import importlib.util
from pathlib import Path

import nbclient
import nbformat
import pytest

import tune

RAYS_EXAMPLES = Path(importlib.util.find_spec("ray").origin).parent / "tune" / "examples"


def test_pytorch_with_early_stopping(examples, python):
    printed = python(examples / "pytorch_digits.py", "--samples", 12, "--epochs", 6)
    trials = tune.ExperimentAnalysis("tune_results/pytorch_digits").trials
    assert [trial.status for trial in trials] == ["TERMINATED"] * 12
    assert {trial.stop_reason for trial in trials} == {"stop", "scheduler"}
    assert float(printed.split()[-1]) > 0.85


def test_lightning_with_pbt_applies_each_mutated_rate(examples, python):
    python(examples / "lightning_pbt.py", "--population", 3, "--epochs", 4)
    analysis = tune.ExperimentAnalysis("tune_results/lightning_pbt")
    frames = analysis.trial_dataframes.values()
    assert any(frame["config/lr"].nunique() > 1 for frame in frames)
    for frame in frames:
        assert list(frame["training_iteration"]) == [1, 2, 3, 4]
        assert list(frame["optimizer_lr"]) == pytest.approx(list(frame["config/lr"]))
    assert analysis.best_result["accuracy"] > 0.8


def test_xgboost_with_a_model_based_searcher(examples, python):
    printed = python(examples / "xgboost_search.py", "--samples", 10, "--rounds", 10)
    analysis = tune.ExperimentAnalysis("tune_results/xgboost_search")
    assert sorted({trial.stop_reason for trial in analysis.trials}) == ["completed", "scheduler"]
    assert len(analysis.trials) == 10 and analysis.best_result["training_iteration"] == 10
    assert float(printed.split()[-1]) > 0.9


def test_the_notebook(examples):
    notebook = nbformat.read(examples / "notebook.ipynb", as_version=4)
    nbclient.NotebookClient(notebook).execute()
    analysis = tune.ExperimentAnalysis("tune_results/notebook")
    assert len(analysis.trials) == 12 and analysis.best_result["accuracy"] > 0.95
    assert analysis.best_trial.trial_id in notebook.cells[-1].outputs[0].data["text/plain"]


@pytest.mark.parametrize(("name", "trials"), [("xgboost_example", 10), ("lightgbm_example", 4)])
def test_rays_own_boosting_examples_run_unedited(name, trials, python):
    printed = python("-m", "tune.compat", RAYS_EXAMPLES / f"{name}.py")
    (folder,) = Path("~/ray_results").expanduser().iterdir()
    analysis = tune.ExperimentAnalysis(folder)
    assert [trial.status for trial in analysis.trials] == ["TERMINATED"] * trials
    assert str(analysis.best_config) in printed
