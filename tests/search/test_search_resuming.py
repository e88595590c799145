"""A resumed search runs the points that it is given, and goes on as an unbroken one would."""

import math
from functools import partial

import msgspec
import pytest

import tune
from tune.core import events as ev
from tune.search import (
    AutoSearch,
    BasicVariantGenerator,
    ConcurrencyLimiter,
    GPSearch,
    HyperOptSearch,
    OptunaSearch,
    TPESearch,
    TuneBOHB,
)
from tune.testing import SearchDriver

LINE = {"x": tune.uniform(0, 1)}
MIXED = LINE | {"n": tune.lograndint(1, 64), "act": tune.choice(["a", "b", "c"])}
NAMES = ["random", "auto", "gp", "tpe", "bohb", "skopt", "bayesopt", "nevergrad", "hyperopt", "optuna"]


def distance(config):
    return (config["x"] - 0.3) ** 2


def train(config):
    return {"loss": distance(config)}


@pytest.fixture
def xs(tmp_path):
    def run(search_alg, num_samples, **options):
        analysis = tune.run(
            train,
            search_alg=search_alg,
            num_samples=num_samples,
            metric="loss",
            mode="min",
            resume=True,
            loggers=[],
            verbose=0,
            **{"config": LINE, "seed": 1, "name": "run", "storage_path": tmp_path, "executor": "inline"}
            | options,
        )
        return [trial.config["x"] for trial in analysis.trials]

    return run


def given(name, *values):
    return {"type": name, "points_to_evaluate": [{"x": x} for x in values]}


@pytest.mark.parametrize("name", NAMES)
def test_a_point_that_a_resume_adds_runs_once(xs, name):
    first = xs(name, 6)
    assert xs(given(name, 0.25), 6) == [*first, 0.25]
    assert xs(given(name, 0.25), 6) == [*first, 0.25]
    assert xs(given(name, 0.75, 0.25), 6) == [*first, 0.25, 0.75]
    grown = xs(given(name, 0.75, 0.25, 0.125), 10)
    assert len(set(grown)) == len(grown) == 10 and grown[8] == 0.125


def test_an_added_point_runs_behind_a_limiter_on_all_its_seeds(xs):
    options = {"seeds_per_config": 2}
    first = xs(ConcurrencyLimiter(TPESearch(), 2), 2, **options)
    searcher = ConcurrencyLimiter(TPESearch(points_to_evaluate=[{"x": 0.25}]), 2)
    assert xs(searcher, 2, **options) == [*first, 0.25, 0.25]


@pytest.mark.parametrize(("before", "after"), [("random", "tpe"), ("tpe", "random")])
def test_a_point_is_not_run_again_by_another_searcher(xs, before, after):
    space = LINE | {"y": tune.uniform(0, 1)}
    assert xs(given(before, 0.25), 3, config=space) == xs(given(after, 0.25), 3, config=space)


@pytest.mark.parametrize("name", ["random", "tpe"])
def test_points_beyond_num_samples_wait_until_it_is_raised(xs, name):
    searcher = given(name, 0.1, 0.2, 0.3)
    assert xs(searcher, 2) == xs(searcher, 2) == [0.1, 0.2]
    assert xs(searcher, 3) == [0.1, 0.2, 0.3]


def test_an_added_point_that_was_tried_brings_no_other_trial(xs):
    first = xs("tpe", 3)
    assert xs(given("tpe", first[1]), 3) == first


def test_points_that_were_journalled_by_their_place_are_recognised():
    old = SearchDriver(BasicVariantGenerator(), LINE)
    settings = {"search_alg": {"points_to_evaluate": [{"x": 0.25}]}}
    old.emit(ev.RunStarted(0.0, 0, [], LINE, settings, 1, 1))
    old.finish(old.start({"x": 0.25}, search_note={"point": 0}), 1.0)
    searcher = BasicVariantGenerator([{"x": 0.5}, {"x": 0.25}])
    assert SearchDriver(searcher, LINE, resume=old, num_samples=2).run(5, distance) == [{"x": 0.5}]


def test_gp_picks_after_a_resume_what_it_would_have_picked(xs):
    xs("gp", 12)
    assert xs("gp", 16) == xs("gp", 16, name="unbroken")


@pytest.mark.parametrize("name", ["hyperopt", "nevergrad", "optuna"])
def test_an_adapter_s_notes_come_back_from_the_journal(xs, name):
    xs(given(name, 0.25), 13, config=MIXED)
    assert xs(given(name, 0.25), 22, config=MIXED) == xs(given(name, 0.25), 22, config=MIXED, name="unbroken")


def eventful(driver, count):
    """Trials that fail, diverge and are stopped early among those that finish."""
    for _ in range(count):
        trial = driver.ask()
        loss = distance(trial.config) + trial.config["n"] / 100
        driver.report(trial, loss=loss + 1)
        if trial.number % 4 == 3:
            driver.end(trial, "scheduler")
        else:
            driver.finish(trial, {2: None, 9: math.nan}.get(trial.number, loss))
    return driver.configs


@pytest.mark.parametrize(
    "kind",
    [AutoSearch, GPSearch, TPESearch, TuneBOHB, OptunaSearch, partial(HyperOptSearch, n_initial_points=5)],
)
def test_two_resumes_change_no_pick(kind):
    driver = None
    for count in (3, 10, 5):
        eventful(driver := SearchDriver(kind(), MIXED, resume=driver), count)
    assert driver.configs == eventful(SearchDriver(kind(), MIXED), 18)


@pytest.mark.parametrize("seed", range(4))
def test_gp_catches_up_with_a_journal_that_holds_no_model(seed):
    driver = SearchDriver(GPSearch(), LINE, seed=seed)
    driver.run(12, distance)
    driver.events = [
        msgspec.structs.replace(event, search_note={}) if isinstance(event, ev.TrialCreated) else event
        for event in driver.events
    ]
    resumed = SearchDriver(GPSearch(), LINE, resume=driver, seed=seed)
    assert resumed.run(4, distance) == driver.run(4, distance)
