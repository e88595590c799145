import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss

import tune
from tune.integration import lightgbm as for_lightgbm
from tune.integration import xgboost as for_xgboost

FEATURES, LABELS = load_breast_cancer(return_X_y=True)
TRAINING, VALIDATION = (FEATURES[::2], LABELS[::2]), (FEATURES[1::2], LABELS[1::2])


class XGBoost:
    module, score, cv_scores = for_xgboost, "valid-logloss", ("test-logloss", "test-logloss-std")

    @staticmethod
    def train(callback, rounds, start=None, validates=True, patience=None):
        xgboost.train(
            {"objective": "binary:logistic", "eta": 1},
            xgboost.DMatrix(*TRAINING),
            rounds,
            evals=[(xgboost.DMatrix(*VALIDATION), "valid")] * validates,
            callbacks=[callback],
            xgb_model=start,
            early_stopping_rounds=patience,
        )

    @staticmethod
    def cross_validate(callback):
        xgboost.cv({"objective": "binary:logistic"}, xgboost.DMatrix(*TRAINING), 3, callbacks=[callback])

    @staticmethod
    def describe(booster):
        loss = log_loss(VALIDATION[1], booster.predict(xgboost.DMatrix(VALIDATION[0])))
        return booster.num_boosted_rounds(), loss


class LightGBM:
    module, score = for_lightgbm, "valid-binary_logloss"
    cv_scores = ("valid-binary_logloss-mean", "valid-binary_logloss-stdv")

    @staticmethod
    def train(callback, rounds, start=None, validates=True, patience=None):
        lightgbm.train(
            {"objective": "binary", "learning_rate": 1, "early_stopping_round": patience or 0},
            lightgbm.Dataset(*TRAINING),
            rounds,
            valid_sets=[lightgbm.Dataset(*VALIDATION)] if validates else None,
            valid_names=["valid"],
            callbacks=[callback],
            init_model=start,
        )

    @staticmethod
    def cross_validate(callback):
        lightgbm.cv({"objective": "binary"}, lightgbm.Dataset(*TRAINING), 3, nfold=3, callbacks=[callback])

    @staticmethod
    def describe(booster):
        return booster.num_trees(), log_loss(VALIDATION[1], booster.predict(VALIDATION[0]))


pytestmark = pytest.mark.parametrize("library", [XGBoost, LightGBM])


def only_trial(function, **options):
    analysis = tune.run(lambda _: function(), **{"verbose": 0, "executor": "inline", **options})
    (result,) = tune.ResultGrid(analysis)
    return result


@pytest.mark.parametrize(("stop", "rounds"), [(None, 5), ({"training_iteration": 3}, 3)])
def test_the_last_round_has_the_model_that_scored_it(library, stop, rounds):
    callback = library.module.TuneReportCheckpointCallback
    result = only_trial(lambda: library.train(callback(), 5), stop=stop)
    assert len(result.metrics_dataframe) == rounds
    assert len(result.best_checkpoints) == 1
    described = library.describe(callback.get_model(result.checkpoint))
    assert described == (rounds, pytest.approx(result.metrics[library.score], rel=1e-4))


@pytest.mark.parametrize("returned", [None, {"extra": 1}])
def test_the_librarys_own_early_stopping_leaves_a_model(library, returned):
    callback = library.module.TuneReportCheckpointCallback
    result = only_trial(lambda: library.train(callback(), 200, patience=2) or returned)
    scores = list(result.metrics_dataframe[library.score].dropna())
    assert len(scores) < 200 and len(result.best_checkpoints) == 1
    described = library.describe(callback.get_model(result.checkpoint))
    rounds = len(scores) - 2 * (library is LightGBM)  # As each library returns it.
    assert described == (rounds, pytest.approx(scores[rounds - 1], rel=1e-4))


def test_a_failed_trial_goes_on_from_its_last_saved_round(library):
    def train():
        callback = library.module.TuneReportCheckpointCallback(
            {"loss": library.score}, "trees.json", 2, False
        )
        if (checkpoint := tune.get_checkpoint()) is None:
            library.train(callback, 3)
            raise RuntimeError("once")
        library.train(callback, 3, start=callback.get_model(checkpoint, "trees.json"))

    result = only_trial(train, max_failures=1, executor="local")
    assert list(result.metrics_dataframe["training_iteration"]) == [1, 2, 3, 4, 5]
    for (checkpoint, metrics), rounds in zip(result.best_checkpoints, (2, 4), strict=True):
        booster = library.module.TuneReportCheckpointCallback.get_model(checkpoint, "trees.json")
        assert library.describe(booster) == (rounds, pytest.approx(metrics["loss"], rel=1e-4))


def test_cross_validation_reports_a_mean_and_a_spread(library):
    result = only_trial(lambda: library.cross_validate(library.module.TuneReportCheckpointCallback()))
    means, spreads = (result.metrics_dataframe[name] for name in library.cv_scores)
    assert len(means) == 3 and np.all(np.diff(means) < 0) and np.all(spreads < means)
    assert result.checkpoint is None


def test_the_plain_callback_saves_nothing_and_postprocesses(library):
    callback = library.module.TuneReportCallback({"loss": library.score}, lambda got: {"gain": -got["loss"]})
    result = only_trial(lambda: library.train(callback, 2))
    assert result.metrics["gain"] < 0 and "loss" not in result.metrics
    assert result.checkpoint is None


def test_mistakes_are_named(library):
    callback = library.module.TuneReportCheckpointCallback
    with pytest.raises(tune.TuneError, match=f"Did you mean '{library.score}'"):
        library.train(callback(library.score[:-1]), 1)
    with pytest.raises(tune.TuneError, match="validation set"):
        library.train(callback(), 1, validates=False)
    with pytest.raises(tune.TuneError, match="frequency=0"):
        library.cross_validate(callback(frequency=1))
    with pytest.raises(tune.TuneError, match="whole number"):
        callback(frequency=-1)
