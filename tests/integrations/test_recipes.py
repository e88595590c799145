"""The manual's recipes: a trial that is paused, retried or cloned trains as an unbroken one does."""

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_limits

import tune
from tune.schedulers import HyperBandScheduler, PopulationBasedTraining
from tune.worker.session import Session

STEPS = 9
FROZEN = 1e-12


@pytest.fixture(params=["PyTorch", "Lightning", "XGBoost", "LightGBM", "Keras"])
def run(request, recipe):
    """Runs the recipe, and gives each trial with its losses."""
    exec(recipe(request.param), names := {"__name__": "recipe"})
    # The networks get one batch, so that shuffling makes no difference.
    x = np.random.default_rng(0).normal(size=(200 if "rounds" in recipe(request.param) else 32, 4))
    x, y = x.astype("float32"), (x @ [[1], [2], [3], [4]]).astype("float32")
    if request.param in ("PyTorch", "Lightning"):
        data = torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))
    else:
        data = (x, y if request.param == "Keras" else y.ravel())

    def run(lr=0.1, **options):
        analysis = tune.run(
            tune.with_parameters(names["train"], training=data, validation=data),
            config={"lr": lr, "epochs": STEPS, "rounds": STEPS},
            **{"metric": "loss", "mode": "min", "seed": 0, "executor": "inline", "verbose": 0, **options},
        )
        return [(trial, list(analysis.trial_dataframes[trial.trial_id]["loss"])) for trial in analysis.trials]

    with threadpool_limits(1):  # As in a trial's own process.
        yield run


def test_a_paused_or_retried_trial_has_the_curve_of_an_unbroken_one(run, pausing, monkeypatch):
    ((_, unbroken),) = run()
    assert len(unbroken) == STEPS and unbroken[-1] < unbroken[0]

    ((trial, losses),) = run(scheduler=pausing(1, 2, 5, STEPS))
    assert (trial.attempt, trial.stop_reason, trial.is_saved) == (5, "completed", True)
    assert losses == pytest.approx(unbroken, rel=1e-4)

    def report_and_fail(session, *arguments, **keywords):
        report(session, *arguments, **keywords)
        if (step := session.task.iteration + session.reports) in failures:
            failures.remove(step)
            raise RuntimeError("once")

    report, failures = Session.report, [4, STEPS]
    monkeypatch.setattr(Session, "report", report_and_fail)
    ((trial, losses),) = run(max_failures=2, scheduler=pausing(2))
    assert (trial.failures, trial.stop_reason) == (2, "completed")
    assert losses == pytest.approx(unbroken, rel=1e-4)


def test_hyperband_adds_no_steps(run):
    trials = run(tune.loguniform(0.01, 0.3), scheduler=HyperBandScheduler(max_t=12), num_samples=9)
    completed = [(trial, losses) for trial, losses in trials if trial.stop_reason == "completed"]
    assert any(trial.attempt > 1 for trial, _ in completed)
    assert {len(losses) for _, losses in completed} == {STEPS} == {max(len(losses) for _, losses in trials)}


def test_a_clone_trains_the_steps_that_are_left_with_the_mutated_rate(run):
    pbt = PopulationBasedTraining(
        time_attr="training_iteration",
        perturbation_interval=5,
        hyperparam_mutations={"lr": [FROZEN]},
        resample_probability=1,
        synch=True,
    )
    trials = run(tune.grid_search([0.01, 0.3]), scheduler=pbt)
    (clone, clones), (_, donors) = sorted(trials, key=lambda each: each[0].config["lr"])
    assert clone.config["lr"] == FROZEN and len(clones) == len(donors) == STEPS
    assert clones[5:] == pytest.approx([donors[4]] * 4, rel=1e-5)
    assert donors[-1] < 0.9 * donors[4]
