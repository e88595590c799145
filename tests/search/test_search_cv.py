"""TuneSearchCV, held against the real RandomizedSearchCV."""

import inspect
import os
import pickle
import re
import runpy
import shutil
import signal
import tempfile
import threading
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.base import BaseEstimator, clone
from sklearn.callback import ScoringMonitor
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, make_regression
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning, NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import make_scorer, r2_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    RandomizedSearchCV,
    TimeSeriesSplit,
    cross_val_score,
    cross_validate,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

import tune
from tune.integration._sklearn_racing import chance_to_lead, leaders_of
from tune.integration._sklearn_space import Candidates
from tune.integration.sklearn import TuneSearchCV

ROOT = Path(__file__).parents[2]
X, y = make_regression(80, 6, noise=20, random_state=0)
IRIS = load_iris(return_X_y=True)
ALPHAS = {"alpha": [0.01, 1.0, 30.0, 1000.0]}
WIDE = {"alpha": stats.loguniform(1e-2, 1e4)}
GROUPS = np.arange(80) % 7
WEIGHTS = np.linspace(0.1, 3, 80)


class Scripted(BaseEstimator):
    """Scores `level` plus the mean of the rows that it is tested on. It fails if `level` is negative."""

    fits = 0

    def __init__(self, level=0.0, other=None):
        self.level, self.other = level, other

    def fit(self, X, y=None):
        Scripted.fits += 1
        if self.level < 0:
            raise ArithmeticError("below zero")
        self.is_fitted_ = True
        return self

    def score(self, X, y=None):
        return self.level + float(np.mean(X))


def two_scores(estimator, X, y):
    return {"r2": estimator.score(X, y), "size": -float(np.abs(estimator.coef_).sum())}


def by_params(search):
    results = search.cv_results_
    order = sorted(
        range(len(results["params"])), key=lambda row: repr(sorted(results["params"][row].items()))
    )
    return {key: [column[row] for row in order] for key, column in results.items() if "_time" not in key}


def public_attributes(search):
    return {name for name in dir(search) if not name.startswith("_") and hasattr(search, name)}


def test_it_takes_the_same_arguments_with_the_same_defaults():
    ours, theirs = (
        inspect.signature(kind).parameters.values() for kind in (TuneSearchCV, RandomizedSearchCV)
    )
    described = [[(each.name, each.kind, repr(each.default)) for each in both] for both in (ours, theirs)]
    assert described[0][: len(theirs)] == described[1]


ALIKE = {
    "plain": {},
    "train scores": {"return_train_score": True, "scoring": "neg_mean_absolute_error"},
    "no refit": {"refit": False},
    "several scorers": {
        "scoring": ["r2", "neg_max_error"],
        "refit": "neg_max_error",
        "return_train_score": True,
    },
    "several, no refit": {"scoring": {"a": "r2", "b": "neg_max_error"}, "refit": False},
    "a function's scores": {"scoring": two_scores, "refit": "size"},
    "refit by a function": {"refit": lambda results: int(np.argmin(results["mean_test_score"]))},
    "groups": {"cv": GroupKFold(3), "fit": {"groups": GROUPS}},
    "weights": {"fit": {"sample_weight": WEIGHTS}},
    "time series": {"cv": TimeSeriesSplit(3), "return_train_score": True},
    "one split": {"cv": [(np.arange(50), np.arange(50, 80))]},
    "a frame": {"data": (pd.DataFrame(X, columns=list("abcdef")), pd.Series(y))},
    "sparse": {"data": (sparse.csr_array(X), y)},
    "lists": {"data": (X.tolist(), y.tolist())},
    "threads": {"n_jobs": 2, "pre_dispatch": "all"},
    "no y": {
        "estimator": KMeans(2, n_init=1, random_state=0),
        "space": {"n_clusters": [2, 3, 4, 5]},
        "data": (X,),
    },
    "a kernel": {
        "estimator": SVC(kernel="precomputed"),
        "space": {"C": [1e-4, 1e-3, 1.0, 1e-2]},
        "data": (IRIS[0] @ IRIS[0].T, IRIS[1]),
    },
    "dicts as values": {
        "estimator": DecisionTreeClassifier(max_depth=1, random_state=0),
        "space": {"class_weight": [None, {0: 9, 1: 1, 2: 1}], "max_depth": np.array([1, 3])},
        "data": IRIS,
        "scoring": "neg_log_loss",
    },
    "a list of dicts": {
        "estimator": SVC(),
        "space": [{"kernel": ["linear"], "C": [0.001, 0.01]}, {"kernel": ["rbf"], "gamma": ["scale", 50.0]}],
        "data": IRIS,
    },
    "NaN for failures": {"space": {"alpha": [-1.0, 1.0, 30.0, 1000.0]}, "return_train_score": True},
    "a number for failures": {"space": {"alpha": [-1.0, 1.0, 30.0, 1000.0]}, "error_score": -5},
    "a function's failures": {
        "space": {"alpha": [1.0, -1.0, 3.0, 9.0]},
        "scoring": two_scores,
        "refit": "r2",
    },
}


@pytest.mark.parametrize("case", ALIKE)
def test_over_a_whole_grid_it_gives_what_randomized_search_gives(case):
    options = {"n_iter": 4, "cv": 3, "random_state": 0, **ALIKE[case]}
    arguments = options.pop("estimator", Ridge()), options.pop("space", ALPHAS)
    data, fit = options.pop("data", (X, y)), options.pop("fit", {})
    with joblib.parallel_config("threading"), warnings.catch_warnings(record=True) as their_warnings:
        warnings.simplefilter("always")
        theirs = RandomizedSearchCV(*arguments, **options).fit(*data, **fit)
    with joblib.parallel_config("threading"), warnings.catch_warnings(record=True) as our_warnings:
        warnings.simplefilter("always")
        ours = TuneSearchCV(*arguments, early_stopping=False, **options).fit(*data, **fit)
    assert {each.category for each in our_warnings} == {each.category for each in their_warnings}
    own = {"analysis_", "baseline", "early_stopping", "resume", "storage_path"}
    assert public_attributes(ours) - own == public_attributes(theirs) - {"set_callbacks"}
    assert set(ours.cv_results_) == {*theirs.cv_results_, "n_splits_run"}
    table = by_params(ours)
    assert table.pop("n_splits_run") == [theirs.n_splits_] * 4
    for key, column in by_params(theirs).items():
        assert table[key] == (
            pytest.approx(column, nan_ok=True) if "test" in key or "train" in key else column
        )
        assert type(ours.cv_results_[key]) is type(theirs.cv_results_[key])
        assert getattr(ours.cv_results_[key], "dtype", 0) == getattr(theirs.cv_results_[key], "dtype", 0)
    for name in ("best_params_", "multimetric_", "n_splits_", "n_features_in_"):
        assert getattr(ours, name, None) == getattr(theirs, name, None)
    assert getattr(ours, "best_score_", 0) == pytest.approx(getattr(theirs, "best_score_", 0))
    assert repr(ours.scorer_) == repr(theirs.scorer_)
    if theirs.refit:
        assert ours.predict(data[0]) == pytest.approx(theirs.predict(data[0]))
        assert ours.score(*data) == pytest.approx(theirs.score(*data))


def test_metadata_is_routed_as_in_randomized_search():
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = Ridge().set_fit_request(sample_weight="for_fit")
        scorer = make_scorer(r2_score).set_score_request(sample_weight="for_score")
        options = {"n_iter": 4, "scoring": scorer, "cv": GroupKFold(3)}
        metadata = {"for_fit": WEIGHTS, "for_score": WEIGHTS[::-1], "groups": GROUPS}
        theirs = RandomizedSearchCV(estimator, ALPHAS, **options).fit(X, y, **metadata)
        ours = TuneSearchCV(estimator, ALPHAS, early_stopping=False, **options).fit(X, y, **metadata)
    assert by_params(ours)["mean_test_score"] == pytest.approx(by_params(theirs)["mean_test_score"])


@pytest.mark.parametrize(
    ("space", "options"),
    [
        ({"alpha": [1.0, -1.0]}, {"error_score": "raise"}),
        ({"alpha": [-1.0, -2.0]}, {}),
        ({"alpah": [1.0, 2.0]}, {}),
        ({"alpha": []}, {}),
        (ALPHAS, {"scoring": ["r2", "neg_max_error"]}),
        (ALPHAS, {"scoring": two_scores}),
        (ALPHAS, {"scoring": "r3"}),
        (ALPHAS, {"n_iter": 0}),
        (ALPHAS, {"n_jobs": 0}),
        (ALPHAS, {"cv": 100}),
        (ALPHAS, {"cv": []}),
        (ALPHAS, {"cv": GroupKFold(2)}),
        (ALPHAS, {"refit": lambda results: 99}),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_it_fails_where_randomized_search_does(space, options):
    with pytest.raises(Exception) as theirs:
        RandomizedSearchCV(Ridge(), space, **{"n_iter": 2, **options}).fit(X, y)
    with pytest.raises(theirs.type):
        TuneSearchCV(Ridge(), space, **{"n_iter": 2, **options}).fit(X, y)


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ({"solver": "svd"}, {}, r"For that one value, write \['svd'\]"),
        ({"alpha": 3}, {}, r"write \[3\]"),
        ({"alpha": stats.loguniform(10, 1)}, {}, "distribution for 'alpha' has no values"),
        ({"alpha": stats.uniform(1, -1)}, {}, "a start and a width"),
        ([], {}, "must be a dict"),
        (ALPHAS, {"resume": True}, "needs a storage_path"),
    ],
)
def test_a_mistake_is_named_with_its_fix(space, options, message):
    with pytest.raises(tune.ConfigError, match=message):
        TuneSearchCV(Ridge(), space, **options).fit(X, y)


@pytest.mark.parametrize(
    ("estimator", "space"),
    [(Ridge(), {"alpha": tune.choice([0.1, 1.0])}), (GaussianNB(), {"var_smoothing": [0.1, 1.0]})],
)
@pytest.mark.filterwarnings("ignore")
def test_it_passes_the_estimator_checks_that_randomized_search_passes(estimator, space):
    def failures(kind, space):
        search = kind(estimator, space, cv=2, n_iter=2, error_score="raise", random_state=0)
        results = check_estimator(search, on_fail=None)
        assert sum(each["status"] == "passed" for each in results) > 40
        return {each["check_name"] for each in results if each["status"] == "failed"}

    if failed := failures(TuneSearchCV, space):
        assert failed <= failures(RandomizedSearchCV, {name: [0.1, 1.0] for name in space})


def test_it_works_in_a_pipeline_and_in_nested_cross_validation():
    def outer_scores(kind):
        pipeline = make_pipeline(StandardScaler(), kind(Ridge(), ALPHAS, n_iter=4, cv=3, random_state=0))
        return cross_validate(pipeline, X, y, cv=3, n_jobs=2, return_estimator=True)

    ours = outer_scores(TuneSearchCV)
    assert ours["test_score"] == pytest.approx(outer_scores(RandomizedSearchCV)["test_score"])
    for pipeline in ours["estimator"]:
        assert pipeline[-1].analysis_.best_config == pipeline[-1].best_params_


def test_steps_of_a_pipeline_can_be_searched():
    pipeline = Pipeline([("reduce", "passthrough"), ("model", Ridge())])
    tree, pca = DecisionTreeRegressor(random_state=0), PCA()
    space = [
        {"model": [tree], "model__max_depth": stats.randint(1, 5)},
        {"reduce": [pca], "reduce__n_components": [2, 3]},
        {"model__alpha": stats.expon(scale=50)},
    ]
    search = TuneSearchCV(pipeline, space, n_iter=12, cv=3, random_state=0).fit(X, y)
    tried = search.cv_results_["params"]
    assert tried[0] == {"model__alpha": 1.0}
    assert {frozenset(each) for each in tried} == set(map(frozenset, space))
    assert all(each.get("model", tree) is tree for each in tried) and not hasattr(tree, "tree_")
    assert [trial.config["params"] for trial in search.analysis_.trials] == tried


class Layers:
    def rvs(self, random_state=None):
        return tuple(random_state.randint(1, 9, size=random_state.randint(1, 3)))


@pytest.mark.parametrize(
    "distribution",
    [
        stats.uniform(0.1, 0.2),
        stats.loguniform(1e-4, 10),
        stats.loguniform(1, 100, loc=5),
        stats.randint(3, 9),
        stats.randint(3, 9, loc=2),
        stats.norm(2, 3),
        stats.expon(scale=100),
        stats.beta(2, 5),
        stats.poisson(4),
        stats.expon,
    ],
)
def test_a_scipy_distribution_keeps_its_values_and_their_type(distribution):
    (parameter,) = Candidates({"x": distribution}).space.parameters
    ours, theirs = (
        parameter.domain.sample(size=1500, random_state=0),
        distribution.rvs(size=1500, random_state=0),
    )
    assert {type(value) for value in ours} == {type(theirs.tolist()[0])}
    assert distribution.support()[0] <= min(ours) and max(ours) <= distribution.support()[1]
    if theirs.dtype.kind == "f":
        assert stats.ks_2samp(ours, theirs).statistic < 0.06
    else:
        assert set(ours) >= set(np.quantile(theirs, np.linspace(0.01, 0.99), method="lower"))


def test_our_domains_and_anything_with_rvs_are_searched():
    space = {"level": tune.quniform(1, 2, 0.5), "other": tune.sample_from(lambda spec: 2 * spec.config.level)}
    search = TuneSearchCV(Scripted(), space, n_iter=3, baseline=False).fit(X)
    assert search.best_params_ == {"level": 2.0, "other": 4.0}
    search = TuneSearchCV(
        Scripted(), {"other": Layers(), "level": stats.Uniform(a=3, b=4)}, baseline=False
    ).fit(X)
    assert all(
        len(each["other"]) in (1, 2) and 3 < each["level"] < 4 for each in search.cv_results_["params"]
    )
    assert TuneSearchCV(Scripted(), {}, n_iter=1).fit(X).best_params_ == {}


def test_it_learns_where_to_look():
    def closeness(estimator, X):
        return -((estimator.level - 7) ** 2) - (estimator.other - 2) ** 2

    space = {"level": stats.uniform(0, 10), "other": stats.expon(scale=3)}
    options = {"n_iter": 25, "cv": 2, "scoring": closeness, "random_state": 0}
    ours, theirs = (
        kind(Scripted(1, 1), space, **options).fit(X) for kind in (TuneSearchCV, RandomizedSearchCV)
    )
    assert ours.best_score_ > theirs.best_score_ / 10


def test_every_candidate_gets_the_same_folds_from_a_splitter_without_a_seed():
    options = {"cv": KFold(4, shuffle=True), "early_stopping": False}
    table = TuneSearchCV(Scripted(), {"level": stats.uniform()}, **options).fit(X).cv_results_
    for split in range(4):
        assert np.ptp(table[f"split{split}_test_score"] - table["param_level"]) < 1e-12


@pytest.mark.parametrize("step", [1, -1])
def test_hopeless_candidates_are_dropped_and_never_look_best(step):
    """The first fold is by far the easiest, or the hardest."""
    data = np.arange(50.0)[::step, None]
    Scripted.fits = 0
    options = {"n_iter": 15, "refit": False, "random_state": 0, "return_train_score": True}
    search = TuneSearchCV(Scripted(0.5), {"level": stats.uniform()}, **options).fit(data)
    table = pd.DataFrame(search.cv_results_)
    assert Scripted.fits == table["n_splits_run"].sum() < 50
    assert list(table.filter(regex=r"split\d_test").notna().sum(axis=1)) == list(table["n_splits_run"])
    for kind in ("test", "train"):
        assert list(table[f"mean_{kind}_score"]) == pytest.approx(list(table["param_level"] + 24.5))
    is_whole = table["n_splits_run"] == 5
    assert table["rank_test_score"][is_whole].max() < table["rank_test_score"][~is_whole].min()
    assert search.best_index_ == np.argmax(table["mean_test_score"]) == search.analysis_.best_trial.number
    for trial in search.analysis_.trials:
        assert is_whole[trial.number] or re.match(r"After \d folds? of 5, its mean", trial.stop_explanation)


def test_the_winners_score_is_its_cross_validated_one():
    search = TuneSearchCV(Ridge(), WIDE, n_iter=12, random_state=0).fit(X, y)
    assert search.cv_results_["n_splits_run"].min() < 5
    assert search.best_score_ == pytest.approx(cross_val_score(Ridge(**search.best_params_), X, y).mean())


@pytest.mark.parametrize(
    "options",
    [
        {"early_stopping": False},
        {"refit": lambda results: 0},
        {"scoring": ["r2", "neg_max_error"], "refit": False},
        {"scoring": two_scores, "refit": False},
    ],
)
def test_nothing_is_dropped_unless_one_score_picks_the_winner(options):
    search = TuneSearchCV(Ridge(), ALPHAS, n_iter=4, **options).fit(X, y)
    assert list(search.cv_results_["n_splits_run"]) == [5] * 4


def test_a_time_series_is_judged_first_where_it_has_most_to_train_on():
    table = (
        TuneSearchCV(Ridge(), ALPHAS, n_iter=4, cv=TimeSeriesSplit(5), random_state=0).fit(X, y).cv_results_
    )
    assert np.isfinite(table["split4_test_score"]).all() and np.isnan(table["split0_test_score"]).any()


def test_a_candidate_that_only_repeats_a_finished_one_is_dropped():
    search = TuneSearchCV(Scripted(other=0), {"other": [0, 1, 2]}, n_iter=3).fit(X)
    assert list(search.cv_results_["n_splits_run"]) == [5, 2, 2]
    assert "scored exactly as" in search.analysis_.trials[1].stop_explanation


def test_one_fold_of_very_many_drops_nothing():
    table = TuneSearchCV(Scripted(5), {"level": [1, 5]}, n_iter=2, cv=40).fit(X).cv_results_
    assert list(table["n_splits_run"]) == [40, 8]


def test_the_chance_to_lead_is_right_where_its_model_holds():
    generator = np.random.default_rng(0)
    chances, wins = [], []
    for _ in range(3000):
        scores = generator.normal(0, 9, 5) + generator.normal(0, 3, (5, 1)) + generator.normal(0, 1, (5, 5))
        leaders = leaders_of(scores[1:])
        chances.append(chance_to_lead(scores[0, : generator.integers(1, 5)], leaders))
        wins.append(scores[0].mean() > leaders[0].mean())
    chances, wins = np.array(chances), np.array(wins)
    for low, high in [(0, 0.05), (0.05, 0.25), (0.25, 0.75), (0.75, 1)]:
        among = (low <= chances) & (chances < high)
        assert wins[among].mean() == pytest.approx(chances[among].mean(), abs=0.1)


@settings(max_examples=15)
@given(
    st.lists(st.lists(st.sampled_from([0, 0.5, 1, np.nan]), min_size=4, max_size=4), min_size=2, max_size=7)
)
@pytest.mark.filterwarnings("ignore")
def test_whatever_the_scores_the_winner_ran_every_fold_and_leads_the_table(scores):
    def look_up(estimator, X):
        return scores[int(estimator.level)][int(X[0, 0])]

    options = {"n_iter": len(scores), "cv": 4, "scoring": look_up, "random_state": 0}
    search = TuneSearchCV(Scripted(0), {"level": range(len(scores))}, **options).fit(np.arange(4)[:, None])
    if np.isfinite(scores).all(axis=1).any():
        assert search.best_score_ == np.mean(scores[search.best_params_["level"]])
        assert search.best_index_ == np.nanargmax(search.cv_results_["mean_test_score"])
    else:
        assert np.isnan(search.best_score_)


def test_the_estimators_own_settings_run_first_and_may_win():
    space = {"level": stats.uniform(0, 1), "other": ["fixed"]}
    search = TuneSearchCV(Scripted(3), space, n_iter=5, random_state=0).fit(X)
    assert len(search.cv_results_["params"]) == 5
    assert search.best_params_ == search.cv_results_["params"][0] == {"level": 3, "other": "fixed"}
    assert search.analysis_.best_trial.is_baseline
    assert search.set_params(baseline=False).fit(X).best_params_["level"] <= 1
    assert search.set_params(baseline=True, n_iter=1).fit(X).best_params_["level"] <= 1


def test_a_baseline_takes_no_place_in_a_grid_that_fits(capsys):
    with pytest.warns(UserWarning, match="total space of parameters 2 is smaller than n_iter=10"):
        search = TuneSearchCV(Scripted(3), {"level": [1, 2]}).fit(X)
    assert sorted(search.cv_results_["param_level"]) == [1, 2, 3]
    assert capsys.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
def test_a_baseline_that_cannot_be_fitted_ends_no_search_that_worked_before():
    with pytest.warns(FitFailedWarning, match="below zero"):
        search = TuneSearchCV(Scripted(-1), {"level": [1, 2]}, n_iter=2, error_score="raise").fit(X)
    assert search.best_params_ == {"level": 2}


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
def test_a_candidate_that_fails_is_not_fitted_again():
    with pytest.warns(FitFailedWarning, match="1 fits failed out of a total of 6"):
        search = TuneSearchCV(Scripted(1), {"level": [1, -1]}, n_iter=2).fit(X)
    assert list(search.cv_results_["rank_test_score"]) == [1, 2]


def test_a_seed_fixes_the_search_whatever_the_workers_timing():
    def search(backend):
        with joblib.parallel_config(backend):
            fitted = TuneSearchCV(Ridge(), WIDE, n_iter=16, n_jobs=2, random_state=3).fit(X, y)
        return fitted.cv_results_["params"], list(fitted.cv_results_["n_splits_run"])

    assert search("loky") == search("threading") == search("multiprocessing")
    state = np.random.get_state()[1].copy()
    TuneSearchCV(Ridge(), WIDE, n_iter=4, random_state=3).fit(X, y)
    assert (np.random.get_state()[1] == state).all()


def test_workers_get_the_callers_settings_and_large_data_and_hand_errors_back():
    def where(estimator, X, y):
        return {"pid": os.getpid(), "memory": sklearn.get_config()["working_memory"]}

    large = np.random.default_rng(0).normal(size=(30_000, 6))
    search = TuneSearchCV(Ridge(), ALPHAS, n_iter=4, cv=2, n_jobs=2, scoring=where, refit=False)
    with sklearn.config_context(working_memory=77):
        table = search.fit(large, large[:, 0]).cv_results_
    assert os.getpid() not in table["split0_test_pid"] and set(table["mean_test_memory"]) == {77}
    search = TuneSearchCV(
        LogisticRegression(), {"max_iter": [1]}, n_iter=1, n_jobs=2, error_score="raise", refit=False
    )
    with warnings.catch_warnings(action="error"), pytest.raises(ConvergenceWarning):
        search.fit(*IRIS)
    assert np.isfinite(search.set_params(param_distributions={"max_iter": [500]}).fit(*IRIS).best_score_)


def test_with_more_workers_than_candidates_folds_run_side_by_side():
    together = threading.Barrier(4, timeout=120)

    def meet(estimator, X):
        together.wait()
        return estimator.level

    with joblib.parallel_config("threading"):
        search = TuneSearchCV(Scripted(), {"level": [2]}, n_iter=1, cv=4, n_jobs=4, scoring=meet).fit(X)
    assert search.best_score_ == 2


@pytest.fixture
def empty_place(tmp_path, monkeypatch):
    """The working directory and the temporary one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def test_no_folder_is_left_and_the_analysis_outlives_it(empty_place):
    search = TuneSearchCV(Ridge(), WIDE, n_iter=8, random_state=0)
    with pytest.raises(NotFittedError):
        _ = search.analysis_
    with pytest.raises(ArithmeticError):
        TuneSearchCV(Scripted(), {"level": [-1]}, n_iter=1, error_score="raise").fit(X)
    analysis = pickle.loads(pickle.dumps(search.fit(X, y))).analysis_
    assert list(empty_place.iterdir()) == []
    assert analysis.best_config == search.best_params_
    assert analysis.best_result["score"] == pytest.approx(search.best_score_)
    assert [len(each) for each in analysis.trial_dataframes.values()] == list(
        search.cv_results_["n_splits_run"]
    )
    assert analysis.report() == str(empty_place / "report.html")
    assert not hasattr(clone(search), "analysis_")


def test_ctrl_c_ends_a_search_at_once_and_a_resume_fits_only_what_is_left(empty_place, monkeypatch, request):
    monkeypatch.setenv("LAST_FIT", "12")
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))

    class Interrupted(Scripted):
        def fit(self, X, y=None):
            if str(Scripted.fits) == os.environ["LAST_FIT"]:
                signal.raise_signal(signal.SIGINT)
            return super().fit(X)

    search = TuneSearchCV(
        Interrupted(), {"level": stats.uniform()}, n_iter=6, early_stopping=False, refit=False
    )
    for options in ({}, {"storage_path": "kept", "resume": True}):
        Scripted.fits = 0
        with pytest.raises(KeyboardInterrupt):
            search.set_params(**options).fit(X)
        assert [path.name for path in empty_place.iterdir()] == ["kept"][: len(options)]
    Scripted.fits = 0
    monkeypatch.setenv("LAST_FIT", "")
    assert list(search.fit(X).cv_results_["n_splits_run"]) == [5] * 6
    assert Scripted.fits == 4 * 5


def test_a_kept_search_grows_and_never_mixes_in_other_scores(empty_place):
    search = TuneSearchCV(Ridge(), WIDE, n_iter=6, random_state=0, storage_path="kept", resume=True)
    first = search.fit(X, y).cv_results_
    grown = search.set_params(n_iter=9).fit(X, y).cv_results_
    assert grown["params"][:6] == first["params"] and len(grown["params"]) == 9
    assert list(grown["mean_fit_time"][:6]) == list(first["mean_fit_time"])
    (folder,) = (empty_place / "kept").iterdir()
    assert tune.ExperimentAnalysis(folder).best_config == search.best_params_
    assert search.analysis_.experiment_path == str(folder)
    changes = [
        {"estimator__fit_intercept": False},
        {"scoring": "neg_max_error"},
        {"cv": KFold(5, shuffle=True)},
    ]
    for change in [*changes, {"cv": 3}, {"return_train_score": True}]:
        shutil.copytree("kept", "copy")
        other = clone(search).set_params(storage_path="copy", n_iter=3, **change).fit(X, y)
        assert len(other.cv_results_["params"]) == 3 and other.analysis_.experiment_path.endswith("_2")
        shutil.rmtree("copy")
    assert search.fit(X, -y).analysis_.experiment_path != str(folder)


def test_verbose_shows_each_fit_and_callbacks_are_known_to_be_missing(capsys):
    search = TuneSearchCV(Ridge(), ALPHAS, n_iter=4, verbose=2).fit(X, y)
    printed = capsys.readouterr().out
    assert printed.startswith("Fitting up to 5 folds for each of 4 candidates")
    assert printed.count("[CV] END") == search.cv_results_["n_splits_run"].sum()
    with pytest.raises(AttributeError, match="takes no callbacks"):
        search.set_callbacks(ScoringMonitor(scoring="r2"))


def test_the_manuals_code_runs(empty_place):
    blocks = re.findall(r"^```python\n(.*?)^```", (ROOT / "docs/scikit-learn.md").read_text(), re.S | re.M)
    exec("\n".join(blocks), names := {})
    assert names["search"].best_score_ > 0.97 and len(names["search"].analysis_.trials) == 30


def test_the_example_runs(empty_place, capsys):
    runpy.run_path(str(ROOT / "examples/sklearn_search.py"))
    assert float(capsys.readouterr().out.split()[-1]) > 0.97


def test_a_search_that_is_kept_leaves_no_temporary_folder_to_the_collector(tmp_path):
    with warnings.catch_warnings(record=True, action="always") as caught:
        TuneSearchCV(Ridge(), ALPHAS, n_iter=2, cv=2, storage_path=tmp_path).fit(X, y)
    assert not [each for each in caught if each.category is ResourceWarning]
