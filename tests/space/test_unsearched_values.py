"""Values that look searched, and are not."""

import importlib

import numpy as np
import pytest
from scipy import stats

import tune
from tune.search import BasicVariantGenerator

HOW = {"metric": "loss", "mode": "min", "executor": "inline", "loggers": []}


def train(config):
    return {"loss": 1}


@pytest.mark.parametrize(
    ("value", "options", "advice"),
    [
        (
            [0.1, 0.01],
            {"num_samples": 3},
            "'lr' arrives whole. To search it, write {'grid_search': [0.1, 0.01]}",
        ),
        ([0.1, 0.01], {"time_budget_s": 60}, "{'grid_search': [0.1, 0.01]}"),
        ({"start": (1, 2)}, {"num_samples": 2, "seeds_per_config": 2}, "'lr/start'"),
        (np.logspace(-3, 0, 4), {"num_samples": 2}, "{'grid_search': [...]}"),
        ({"values": [1, 2]}, {"num_samples": 2}, "{'grid_search': [1, 2]}"),
        ({"min": 0, "max": 0.5}, {"num_samples": 2}, "tune.uniform(0, 0.5)"),
    ],
)
def test_a_config_of_lists_says_that_nothing_is_searched(run_here, capsys, value, options, advice):
    run_here(train, config={"lr": value}, **options, **HOW)
    said = " ".join(capsys.readouterr().err.split())
    assert "Nothing is searched" in said and advice in said


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"seeds_per_config": 2},
        {"num_samples": 2, "config": {"sizes": [64, 32], "lr": tune.uniform(0, 1)}},
        {"num_samples": 2, "config": {"lr": 0.1}},
        {"num_samples": 2, "search_alg": {"type": "bohb", "space": {"lr": tune.uniform(0, 1)}}},
        {"num_samples": 2, "search_alg": BasicVariantGenerator([{"sizes": [8, 8]}])},
        {"num_samples": 2, "scheduler": {"type": "pbt", "hyperparam_mutations": {"lr": [1, 2]}}},
    ],
)
def test_a_list_may_be_a_constant(run_here, capsys, options):
    run_here(train, **{"config": {"sizes": [64, 32]}, **options}, **HOW)
    assert "Nothing is searched" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("distribution", "domain"),
    [
        (stats.uniform(2, 3), "tune.uniform(2, 5)"),
        (stats.loguniform(1e-4, 0.1), "tune.loguniform(0.0001, 0.1)"),
        (stats.randint(1, 9), "tune.randint(1, 9)"),
        (stats.norm(loc=1, scale=2), "tune.randn(1, 2)"),
        (stats.loguniform(1, 10, loc=5), "tune.sample_from(lambda: distribution.rvs())"),
        (stats.expon(scale=10), "tune.sample_from(lambda: distribution.rvs())"),
    ],
)
def test_a_scipy_distribution_is_refused_with_the_domain_to_use(run_here, distribution, domain):
    with pytest.raises(tune.TuneError, match="'model/c' is a SciPy distribution") as refusal:
        run_here(train, config={"lr": tune.uniform(0, 1), "model": {"c": distribution}}, **HOW)
    assert f"write {domain}." in str(refusal.value)


def test_both_ways_on_from_that_refusal_work(run_here):
    distribution = stats.expon(scale=10)
    config = {"drawn": tune.sample_from(lambda: distribution.rvs()), "whole": tune.choice([distribution])}
    first, again = (run_here(train, config=config, num_samples=3, seed=0, **HOW).trials for _ in range(2))
    assert len({trial.config["drawn"] for trial in first}) == 3
    assert [trial.config["drawn"] for trial in first] == [trial.config["drawn"] for trial in again]
    assert first[0].config["whole"].mean() == 10


@pytest.mark.parametrize(
    ("module", "make", "searcher"),
    [
        ("optuna", lambda optuna: optuna.distributions.FloatDistribution(0, 1), "OptunaSearch"),
        ("hyperopt", lambda hyperopt: hyperopt.hp.uniform("x", 0, 1), "HyperOptSearch"),
        ("skopt.space", lambda space: space.Real(0, 1), "SkOptSearch"),
        ("nevergrad", lambda nevergrad: nevergrad.p.Scalar(), "NevergradSearch"),
    ],
)
def test_another_tuners_distribution_is_refused_with_its_searcher(run_here, module, make, searcher):
    with pytest.raises(tune.TuneError, match=rf"{searcher}\(space="):
        run_here(train, config={"x": make(importlib.import_module(module))}, **HOW)
