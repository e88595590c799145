"""NevergradSearch against Nevergrad used alone."""

import math

import nevergrad as ng
import numpy as np
import pytest
from nevergrad import p

import tune
from tune.search import NevergradSearch, NoSuggestion
from tune.testing import SearchDriver

pytestmark = pytest.mark.filterwarnings("ignore:::nevergrad|cma")

KINDS = {
    "unbounded": lambda: p.Scalar(),
    "started": lambda: p.Scalar(init=100.0).set_mutation(sigma=20),
    "bounded": lambda: p.Scalar(init=0.9, lower=0, upper=1).set_mutation(sigma=0.01),
    "above": lambda: p.Scalar(init=1.0, lower=0),
    "whole": lambda: p.Scalar(lower=0.4, upper=12).set_integer_casting(),
    "any whole": lambda: p.Scalar().set_integer_casting(),
    "log": lambda: p.Log(lower=1e-4, upper=1),
    "open log": lambda: p.Log(init=0.01, exponent=3),
    "power of two": lambda: 2 ** p.Scalar(lower=-2, upper=6).set_integer_casting(),
    "negated": lambda: -p.Scalar(init=1.0, lower=0),
    "squared": lambda: p.Scalar(lower=-1, upper=1) ** 2,
    "wrapped": lambda: p.Scalar() % 3,
    "array": lambda: p.Array(shape=(2, 2)),
    "bounded array": lambda: p.Array(shape=(2,), lower=[0, 10], upper=[1, 20]),
    "choice": lambda: p.Choice([1, 5, 20]),
    "repeated": lambda: p.Choice([1, 5, 20], repetitions=2),
    "ordered": lambda: p.TransitionChoice([32, 8, 16]),
    "conditional": lambda: p.Choice([p.Dict(a=p.Scalar(), b=p.Choice([1, 2])), p.Dict(c=p.Log(init=1.0)), 3]),
    "tuple": lambda: p.Tuple(p.Scalar(), 2, p.Choice([0, 1])),
}


def numbers(value):
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    is_list = isinstance(value, list | tuple | np.ndarray)
    return [number for item in value for number in numbers(item)] if is_list else [float(value)]


def loss(config):
    return sum(abs(number - 10) for number in numbers(config))


def train(config):
    return {"loss": loss(config)}


def alone(name, space, count, **settings):
    space.random_state = np.random.RandomState(3)
    optimizer, tried = ng.optimizers.registry[name](space, budget=count, **settings), []
    optimizer.minimize(lambda config: tried.append(numbers(config)) or loss(config))
    return tried


def in_parts(searcher, counts, space=None):
    driver = None
    for count in counts:
        driver = SearchDriver(searcher, space or {}, resume=driver, num_samples=sum(counts))
        driver.run(count, loss)
    assert searcher._data.outside == 0
    return driver


def assert_same(driver, expected):
    assert [numbers(config) for config in driver.configs] == [pytest.approx(each) for each in expected]


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_parameter_takes_the_library_s_values(kind):
    def space():
        return p.Dict(value=KINDS[kind](), x=p.Scalar())

    driver = in_parts(NevergradSearch(space=space(), seed=3), [12, 18])
    assert_same(driver, alone("OnePlusOne", space(), 30))


@pytest.mark.parametrize("name", ["TwoPointsDE", "PSO", "TBPSA", "ScrHammersleySearch", "Powell"])
def test_each_optimizer_takes_its_own_path_across_a_resume(name):
    def space():
        return p.Dict(x=p.Scalar(), y=p.Log(lower=0.1, upper=100))

    driver = in_parts(NevergradSearch(name, space=space(), seed=3), [35, 10])
    expected = alone(name, space(), 45)
    distinct = [each for index, each in enumerate(expected) if each not in expected[:index]]
    assert len(distinct) > 35
    assert [numbers(c) for c in driver.configs][: len(distinct)] == [pytest.approx(each) for each in distinct]


@pytest.mark.parametrize("kind", ["unbounded", "above", "any whole", "open log"])
def test_an_unbounded_parameter_reaches_an_optimum_far_away(kind, tmp_path):
    options = {"metric": "loss", "mode": "min", "seed": 0, "executor": "inline", "verbose": 0, "loggers": []}
    analysis = tune.run(
        train,
        search_alg=NevergradSearch(space={"x": KINDS[kind]()}),
        num_samples=70,
        storage_path=tmp_path,
        **options,
    )
    assert len(analysis.trials) == 70 and analysis.best_config["x"] == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("name", ["OnePlusOne", "TwoPointsDE", "CMA", "PSO", "TBPSA"])
def test_a_resume_changes_no_pick_among_failures_stopped_trials_and_several_workers(name):
    def search(counts):
        driver, running = None, []
        for count in counts:
            searcher = NevergradSearch(name, space={"x": p.Scalar()}, points_to_evaluate=[{"x": 9.0}])
            config = {"n": tune.randint(0, 20), "y": tune.choice([1, 2])}
            driver = SearchDriver(searcher, config, resume=driver, parallelism=3)
            for _ in range(count):
                running.append(driver.ask())
                if len(running) == 3:
                    trial = running.pop(len(driver.configs) % 2)
                    driver.report(trial, loss=loss(trial.config) + 1)
                    if trial.number % 4 == 3:
                        driver.end(trial, "scheduler")
                    else:
                        driver.finish(trial, {2: None, 9: math.nan}.get(trial.number, loss(trial.config)))
        return driver.configs

    assert search([8, 14, 18]) == search([40])


def test_a_space_that_was_not_edited_is_not_called_changed(tmp_path, capsys):
    options = {"metric": "loss", "mode": "min", "executor": "inline", "verbose": 0, "loggers": []}
    options |= {"storage_path": tmp_path, "resume": True, "num_samples": 2}
    for _ in range(2):
        searcher = NevergradSearch(space={kind: make() for kind, make in KINDS.items()})
        analysis = tune.run(train, search_alg=searcher, **options)
    assert len(analysis.trials) == 2 and "Changed" not in "".join(capsys.readouterr())


def test_a_population_survives_an_edit_that_changes_its_draws():
    def driver(seed, resume=None):
        searcher = NevergradSearch("TwoPointsDE", space={"x": p.Scalar(), "y": p.Scalar()}, seed=seed)
        return SearchDriver(searcher, {}, resume=resume)

    first = driver(1)
    first.run(150, loss)
    assert np.median([*map(loss, driver(2, first).run(30, loss))]) <= np.median(
        [*map(loss, first.configs[-45:])]
    )


def test_a_registered_constraint_is_kept():
    def space():
        constrained = p.Dict(x=p.Scalar(), y=p.Scalar())
        constrained.register_cheap_constraint(lambda value: value["x"] + value["y"] <= 4)
        return constrained

    driver = in_parts(NevergradSearch(space=space(), seed=3), [10, 20])
    assert_same(driver, alone("OnePlusOne", space(), 30))
    finite = p.Dict(x=p.Choice(range(4)), y=p.Choice(range(4)))
    finite.register_cheap_constraint(lambda value: value["x"] < value["y"])
    configs = in_parts(NevergradSearch(space=finite), [16]).configs
    assert sorted(map(numbers, configs)) == [[x, y] for x in range(4) for y in range(x + 1, 4)]


def test_it_ends_at_a_budget_and_when_a_callback_says_so():
    optimizer = ng.optimizers.OnePlusOne(2, budget=7)
    driver = in_parts(NevergradSearch(optimizer, space=["x", "y"]), [4, 20])
    assert len(driver.configs) == 7 and "its budget of 7" in driver.notices[-1]
    optimizer.register_callback("ask", ng.callbacks.EarlyStopping(lambda running: running.num_ask >= 5))
    driver = in_parts(NevergradSearch(optimizer, space=["x", "y"]), [2, 20])
    assert len(driver.configs) == 5 and driver.ask() is NoSuggestion.EXHAUSTED


def test_given_points_at_the_bounds_and_in_part_are_learnt_from():
    space = {kind: KINDS[kind]() for kind in ("log", "above", "squared", "conditional", "bounded array")}
    points = [{"log": 1e-4, "above": 0.0, "conditional": {"c": 9.0}}, {"log": 1.0, "bounded array": [1, 20]}]
    driver = in_parts(searcher := NevergradSearch(space=space, points_to_evaluate=points), [3])
    assert searcher._optimizer.num_tell_not_asked == 2
    assert all(config["above"] >= 0 and 0 <= config["squared"] <= 1 for config in driver.configs)
