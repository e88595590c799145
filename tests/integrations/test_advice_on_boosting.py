"""On boosting rounds the highest rate starts fastest, and ASHA goes by the start."""

import numpy as np
import pytest
import xgboost
from sklearn.datasets import make_friedman1

import tune
from tune.analysis.summary import closing_summary
from tune.integration.xgboost import TuneReportCallback

FEATURES, TARGETS = make_friedman1(600, noise=1, random_state=0)


def boost(eta, rounds, *callbacks, seed=0):
    scores = {}
    xgboost.train(
        {"eta": eta, "max_depth": 4, "subsample": 0.7, "max_bin": 32, "nthread": 1, "seed": seed},
        xgboost.DMatrix(FEATURES[::2], TARGETS[::2], nthread=1),
        rounds,
        evals=[(xgboost.DMatrix(FEATURES[1::2], TARGETS[1::2], nthread=1), "valid")],
        evals_result=scores,
        verbose_eval=False,
        callbacks=list(callbacks),
    )
    return scores["valid"]["rmse"][-1]


def summary_of_search(highest, rounds, seed):
    analysis = tune.run(
        lambda config: boost(config["eta"], rounds, TuneReportCallback({"loss": "valid-rmse"})),
        config={"eta": tune.loguniform(0.001, highest)},
        metric="loss",
        mode="min",
        num_samples=100,
        scheduler={"type": "asha", "max_t": rounds},
        executor="inline",
        loggers=[],
        verbose=0,
        seed=seed,
    )
    return analysis.best_config["eta"], closing_summary(analysis.view, has_tensorboard=False)


def test_over_many_rounds_a_higher_rate_ends_worse():
    means = [np.mean([boost(eta, 250, seed=seed) for seed in range(3)]) for eta in (0.08, 0.2, 0.5)]
    assert means == sorted(means)


@pytest.mark.parametrize("seed", [1, 2, 4])
def test_the_fastest_starter_wins_and_no_higher_rate_is_advised(seed):
    eta, summary = summary_of_search(0.1, 250, seed)
    assert eta > 0.07 and "edge of its range" not in summary


def test_a_higher_rate_is_advised_where_it_does_end_better():
    assert boost(0.1, 20) < boost(0.01, 20)
    assert "upper edge of its range. Try loguniform(0.001, 0.1)." in summary_of_search(0.01, 20, 1)[1]


def test_the_summary_says_that_early_ranks_misled():
    assert "Early ranks did not predict later ones" in summary_of_search(1, 60, 1)[1]
