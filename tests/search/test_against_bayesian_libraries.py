"""SkOptSearch and BayesOptSearch against their libraries used alone.

Both are rebuilt for each suggestion, so they share the library's distributions and choices, not its draws.
"""

import numpy as np
import pytest
from scipy.stats import ks_2samp
from skopt import Optimizer
from skopt.space import Categorical, Integer, Real, Space, check_dimension
from skopt.utils import cook_estimator

from tune.search import BayesOptSearch, SkOptSearch
from tune.testing import SearchDriver

pytestmark = pytest.mark.filterwarnings("ignore:::sklearn|skopt")

SEEN = [0.0, 0.3, 0.5, 1.3, 1.6, 2.0]


def loss(config):
    return (config["x"] - 0.8) ** 2


def pick_after_seen(searcher):
    driver = SearchDriver(searcher, {})
    for x in SEEN:
        driver.finish(driver.start({"x": x}), loss({"x": x}))
    return driver.ask().config["x"]


def assert_drawn_alike(values, expected):
    assert ks_2samp(values, expected).statistic < 0.05
    assert {isinstance(value, float) for value in values} == {isinstance(value, float) for value in expected}
    if len(set(expected)) < 20:
        assert set(values) == set(expected)


def test_each_kind_of_dimension_is_drawn_as_scikit_optimize_draws_it():
    dimensions = {
        "x": Real(-1, 3),
        "log": Real(1e-4, 1, "log-uniform", base=2),
        "whole": Integer(-2, 5),
        "whole log": Integer(1, 8, "log-uniform"),
        "options": Categorical([30, 10, 20]),
        "prior": Categorical([30, 10, 20], prior=[0.7, 0.2, 0.1]),
        "floats": (0.0, 2.0),
        "ints": (1, 4),
        "triple": (0.01, 1.0, "log-uniform"),
        "list": [1, 2, 4, 8],
    }
    driver = SearchDriver(SkOptSearch(space=dimensions), {})
    configs = [driver.ask().config for _ in range(1500)]
    for name, dimension in dimensions.items():
        expected = check_dimension(dimension).rvs(5000, random_state=0)
        assert_drawn_alike([config[name] for config in configs], list(expected))


@pytest.mark.parametrize("acquisition", ["EI", "LCB"])
def test_an_optimizer_picks_what_it_would_alone(acquisition):
    def optimizer():
        model = cook_estimator("GP", [(0.0, 2.0)], random_state=0)
        return Optimizer([(0.0, 2.0)], model, n_initial_points=6, acq_func=acquisition, random_state=0)

    alone = optimizer()
    alone.tell([[x] for x in SEEN], [loss({"x": x}) for x in SEEN])
    assert pick_after_seen(SkOptSearch(optimizer(), ["x"])) == pytest.approx(alone.ask()[0], abs=0.01)


def test_an_optimizer_s_first_points_are_its_own():
    dimensions = [Real(0, 2, name="x"), Integer(1, 50, name="n"), Categorical(["a", "b"], name="act")]
    optimizer = Optimizer(dimensions, "ET", n_initial_points=6, initial_point_generator="lhs", random_state=0)
    first = SearchDriver(SkOptSearch(optimizer), {})
    first.run(2, loss)
    resumed = SearchDriver(SkOptSearch(optimizer), {}, resume=first)
    resumed.run(4, loss)
    for config in resumed.configs:
        optimizer.tell(values := optimizer.ask(), 0.0, fit=False)
        assert list(config.values()) == values


@pytest.mark.parametrize("form", ["space", "optimizer"])
def test_a_constraint_on_the_space_is_kept(form):
    dimensions, options = [Real(0, 2, name="x"), Real(0, 2, name="y")], {"n_initial_points": 4}

    def allowed(values):
        return values[0] + values[1] < 0.5

    if form == "space":
        searcher = SkOptSearch(space=Space(dimensions, constraint=allowed), **options)
    else:
        options |= {"space_constraint": allowed, "acq_optimizer_kwargs": {"n_points": 100}}
        searcher = SkOptSearch(Optimizer(dimensions, cook_estimator("GP", dimensions), **options))
    configs = SearchDriver(searcher, {}).run(5, loss)
    assert len(configs) == 5 and all(allowed([config["x"], config["y"]]) for config in configs)


def test_bounds_are_drawn_as_bayesian_optimization_draws_them():
    from bayes_opt import BayesianOptimization

    bounds = {"x": (-1, 3), "list": [0.5, 0.75], "array": np.array([10, 20]), "pinned": (2.0, 2.0)}
    alone = BayesianOptimization(None, bounds, random_state=0, verbose=0).space
    expected = [alone.array_to_params(alone.random_sample()) for _ in range(5000)]
    driver = SearchDriver(BayesOptSearch(bounds), {})
    configs = [driver.ask().config for _ in range(1500)]
    for name in bounds:
        assert_drawn_alike([config[name] for config in configs], [params[name] for params in expected])


@pytest.mark.parametrize("kind", ["ucb", "ei"])
def test_bayesopt_picks_what_its_library_would(kind):
    from bayes_opt import BayesianOptimization, UtilityFunction

    alone = BayesianOptimization(None, {"x": (0, 2)}, random_state=0, verbose=0)
    for x in SEEN:
        alone.register({"x": x}, -loss({"x": x}))
    expected = alone.suggest(UtilityFunction(kind, kappa=2.576, xi=0))["x"]
    searcher = BayesOptSearch({"x": (0, 2)}, utility_kwargs={"kind": kind}, random_search_steps=6)
    assert pick_after_seen(searcher) == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("kind", "setting"), [(SkOptSearch, "n_initial_points"), (BayesOptSearch, "random_search_steps")]
)
def test_a_resume_changes_no_pick(kind, setting):
    def driver(resume=None):
        return SearchDriver(kind(space={"x": (0.0, 2.0)}, **{setting: 4}), {}, resume=resume)

    first = driver()
    first.run(5, loss)
    assert driver(first).run(1, loss) == first.run(1, loss)
