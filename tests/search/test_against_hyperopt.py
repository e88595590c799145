"""HyperOptSearch against hyperopt used alone."""

import math
import statistics
from functools import partial

import hyperopt
import numpy as np
import pytest
from hyperopt import hp
from hyperopt.pyll import scope, stochastic

import tune
from tune.core.errors import ConfigError
from tune.search import HyperOptSearch
from tune.testing import SearchDriver

KINDS = {
    "uniform": hp.uniform("a", -1, 20),
    "loguniform": hp.loguniform("a", -3, 3),
    "quniform": hp.quniform("a", 10, 100, 25),
    "qloguniform": hp.qloguniform("a", 0, 4, 5),
    "qloguniform above 0": hp.qloguniform("a", 1.3, 4, 3),
    "normal": hp.normal("a", 0, 1),
    "qnormal": hp.qnormal("a", 0, 3, 2),
    "lognormal": hp.lognormal("a", 0, 1),
    "qlognormal": hp.qlognormal("a", 1, 1, 2),
    "randint": hp.randint("a", 15),
    "randint from": hp.randint("a", 5, 15),
    "uniformint": hp.uniformint("a", 1, 1000),
    "choice": hp.choice("a", [20, 1, 5]),
    "pchoice": hp.pchoice("a", [(0.7, 20), (0.2, 1), (0.1, 5)]),
    "int of a choice": scope.int(hp.choice("a", [1.5, 7.0, 20.9])),
    "float of a choice": scope.float(hp.choice("a", [1, 7, 20])),
    "int of a pchoice": scope.int(hp.pchoice("a", [(0.8, 1.5), (0.2, 7.0)])),
    "int of a quniform": scope.int(hp.quniform("a", 10, 100, 25)),
    "int of a uniform": scope.int(hp.uniform("a", 0, 20)),
    "power": 2 ** hp.quniform("a", 0, 6, 1),
    "falling": 30 - 3 * hp.normal("a", 0, 1),
    "conditional": hp.choice("a", [hp.uniform("b", 0, 1), 5 + hp.randint("c", 9), -1]),
}


def loss(config):
    return abs(config["a"] - 10) + config.get("x", 0)


def in_parts(searcher, counts, space=None):
    driver = None
    for count in counts:
        driver = SearchDriver(searcher, space or {}, resume=driver)
        driver.run(count, loss)
    assert searcher._data.outside == 0
    return driver.configs


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_parameter_takes_the_library_s_values_across_a_resume(kind):
    space, expected = {"a": KINDS[kind], "x": hp.uniform("x", 0, 1)}, []
    hyperopt.fmin(
        lambda config: expected.append(config) or loss(config),
        space,
        partial(hyperopt.tpe.suggest, n_startup_jobs=8),
        max_evals=16,
        rstate=np.random.default_rng(3),
        verbose=False,
    )
    configs = in_parts(HyperOptSearch(space, n_initial_points=8, random_state_seed=3), [11, 5])
    assert configs == [pytest.approx(config) for config in expected]
    assert [isinstance(config["a"], float) for config in configs] == [
        isinstance(config["a"], float) for config in expected
    ]


@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if "quniform" in kind or "choice" in kind or "qlogu" in kind]
)
def test_a_finite_parameter_ends_after_the_values_that_the_library_draws(kind):
    generator = np.random.default_rng(0)
    drawn = {stochastic.sample(KINDS[kind], generator) for _ in range(600)}
    configs = in_parts(HyperOptSearch({"a": KINDS[kind]}), [40])
    assert sorted(config["a"] for config in configs) == sorted(drawn)


def test_a_rounded_range_reaches_below_its_bound():
    configs = in_parts(HyperOptSearch({"a": hp.quniform("a", 10, 100, 25)}), [9])
    assert sorted(config["a"] for config in configs) == [0, 25, 50, 75, 100]


@pytest.mark.parametrize(
    ("expression", "far"),
    [(hp.normal("a", 0, 1), 10), (hp.lognormal("a", 0, 1), math.exp(7)), (30 - 3 * hp.normal("a", 0, 1), 9)],
)
def test_the_tail_of_a_normal_is_searched_once_good_trials_lie_there(expression, far):
    points = [{"a": far * (1 + index / 100)} for index in range(-10, 10)]
    driver = SearchDriver(HyperOptSearch({"a": expression}, points_to_evaluate=points), {})
    configs = driver.run(30, lambda config: abs(config["a"] - far))
    assert any(abs(config["a"] / far - 1) < 0.2 for config in configs[20:])


def test_it_learns_from_trials_that_it_did_not_draw():
    space = {"a": 2 ** hp.quniform("a", 0, 9, 1), "x": 5 - hp.uniform("x", 0, 5)}
    first = SearchDriver(HyperOptSearch(space), {})
    first.run_random(60, lambda config: abs(math.log2(config["a"]) - 3) + config["x"])
    resumed = SearchDriver(HyperOptSearch(space), {}, resume=first)
    configs = resumed.run(15, lambda config: abs(math.log2(config["a"]) - 3) + config["x"])
    assert statistics.median(config["x"] for config in configs) < 1.5
    assert statistics.median(config["a"] for config in configs) in (4, 8, 16)


def test_its_ranges_and_tune_s_are_searched_together():
    space = {"a": hp.choice("a", [1, tune.uniform(9, 11)])}
    configs = in_parts(HyperOptSearch(space, n_initial_points=8), [10, 10], {"x": tune.uniform(2, 3)})
    assert all(2 <= config["x"] <= 3 and (config["a"] == 1 or 9 <= config["a"] <= 11) for config in configs)
    assert len({config["a"] for config in configs}) > 8


def test_a_label_that_hyperopt_refuses_is_refused_before_any_trial():
    space = {"a": hp.choice("a", [hp.uniform("b", 0, 1), hp.uniform("b", 2, 3)])}
    with pytest.raises(ConfigError, match="label b"):
        SearchDriver(HyperOptSearch(space), {})
