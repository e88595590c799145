"""What a searcher takes from earlier experiments."""

import itertools
import math
import statistics

import numpy as np
import optuna
import pytest
from hyperopt import hp
from hypothesis import given, settings
from hypothesis import strategies as st
from nevergrad import p

import tune
from tune import search
from tune.core import events as ev
from tune.core.conditions import conditions_of
from tune.core.errors import ConfigError
from tune.core.ranking import Objective, parse_constraint
from tune.search._encoding import Encoding
from tune.search._moving import moved
from tune.space.space import Space
from tune.testing import SearchDriver

LINE = {"x": tune.uniform(0, 1)}
SQUARE = LINE | {"y": tune.uniform(0, 1)}
ALIKE = conditions_of({"trainable": "bowl"}, {})


def bowl(config, x=0.8, y=0.25):
    return (config["x"] - x) ** 2 + (config["y"] - y) ** 2


def empty(space=SQUARE, **settings):
    return SearchDriver(search.BasicVariantGenerator(), space, **settings)


def searched(loss=bowl, count=40, space=SQUARE, **settings):
    driver = empty(space, **settings)
    driver.run_random(count, loss)
    return driver


def warmed(*earlier, space=SQUARE, make=search.TPESearch, **settings):
    def history(path):
        return earlier[int(path)].history()

    searcher = make(warm_start=[str(place) for place in range(len(earlier))])
    return SearchDriver(searcher, space, load_history=history, **settings)


def ranks(earlier, **settings):
    [experiment] = warmed(earlier, space=LINE, **settings).searcher._earlier
    return experiment.ranks.tolist()


def reporting(results, objectives=(), **fingerprint):
    driver = empty(LINE)
    driver.emit(ev.RunStarted(0.0, 0, list(objectives), LINE, {}, None, 1, fingerprint=fingerprint))
    for place, result in enumerate(results):
        driver.report(trial := driver.start({"x": place / 10}), **result)
        driver.end(trial)
    return driver


def test_ties_share_a_rank_and_failures_come_last():
    earlier = empty(LINE)
    for place, loss in enumerate([None, 5, 1, math.nan, 5]):
        earlier.finish(earlier.start({"x": place / 10}), loss)
    earlier.start({"x": 0.9})  # Still running, with no result.
    assert ranks(earlier) == pytest.approx([0.8, 0.4, 0.1, 0.8, 0.4])


def test_a_stopped_trial_ranks_by_where_it_would_have_ended():
    earlier = empty(LINE)
    for x, curve in [(0.1, [1, 2, 3]), (0.2, [1.1, 2.1, 3.1]), (0.3, [2.5])]:
        trial = earlier.start({"x": x})
        for loss in curve:
            earlier.report(trial, loss=loss)
        earlier.end(trial, "completed" if len(curve) == 3 else "scheduler")
    assert np.argsort(ranks(earlier)).tolist() == [0, 1, 2]


def test_the_run_s_metric_ranks_where_it_was_reported_and_else_the_earlier_one():
    own = [Objective("accuracy", "max")]
    assert ranks(reporting([{"accuracy": 1}, {"accuracy": 2}], own)) == [0.75, 0.25]
    assert ranks(reporting([{"accuracy": 1, "loss": 1}, {"accuracy": 2, "loss": 2}], own)) == [0.25, 0.75]


def test_a_metric_of_the_same_name_keeps_its_own_mode_unless_the_code_is_the_same():
    earlier = reporting([{"loss": 1}, {"loss": 2}], [Objective("loss", "max")], trainable="bowl")
    assert ranks(earlier) == [0.75, 0.25]
    other_limits = conditions_of({"trainable": "bowl"}, {"stop": {"epoch": 3}})
    assert ranks(earlier, conditions=other_limits) == [0.25, 0.75]


def test_constraints_and_fronts_order_the_ranks():
    results = [{"loss": 1, "size": 9}, {"loss": 3, "size": 4}, {"loss": 2, "size": 2}]
    assert np.argsort(ranks(reporting(results), constraints=(parse_constraint("size <= 5"),))).tolist() == [
        2,
        1,
        0,
    ]
    both = (Objective("loss", "min"), Objective("size", "min"))
    assert np.argmax(ranks(reporting(results), objectives=both)) == 1


def solver(most):
    return tune.choice(
        [{"kind": "adam", "m": tune.uniform(0, 1)}, {"kind": "sgd", "m": tune.uniform(0, most)}]
    )


@pytest.mark.parametrize(
    ("domain", "value", "row", "nearest"),
    [
        (tune.uniform(0, 2), 3, [1.5], 2),
        (tune.loguniform(1e-3, 1e-1), 1e-4, [-0.5], 1e-3),
        (tune.loguniform(1e-3, 1e-1), 0, [-10], 1e-3),
        (tune.randint(0, 4), 5, [1.375], 3),
        (tune.qrandint(10, 40, 10), 22, [0.375], 20),
        (tune.choice([64, 16, 32, 128]), 192, [1.125], 128),
        (tune.choice([64, 16, 32, 128]), 40, [0.4375], 32),
        (tune.choice(range(2, 10, 2)), 12, [1.375], 8),
        (tune.choice([1.0, 2.0]), 2, [1], 2.0),
        (solver(0.5), {"kind": "sgd", "m": 0.75, "old": 1}, [1, math.nan, 1.5], {"kind": "sgd", "m": 0.5}),
        (tune.choice([0, tune.uniform(1, 2)]), 3, [1, 2], 2),
        (solver(0.5), {"kind": "lion", "m": 0.25}, [math.nan] * 3, None),
        (tune.choice(["a", "b"]), "c", [math.nan], None),
        (tune.uniform(0, 1), "auto", [math.nan], None),
        (tune.uniform(0, 1), math.inf, [math.nan], None),
    ],
)
def test_a_value_is_placed_in_today_s_space(domain, value, row, nearest):
    space = Space({"a": domain})
    found, point = moved({"a": value, "dropped": 1}, space, Encoding(space))
    assert found.tolist() == pytest.approx(row, nan_ok=True)
    assert (space.decode(point)["a"] if point else None) == nearest


NUMBERS = st.floats(-1e6, 1e6) | st.integers(-100, 100)
ORDERED = [
    tune.uniform(-1, 1),
    tune.loguniform(0.1, 10),
    tune.lograndint(2, 50),
    tune.quniform(0, 1, 0.25),
    tune.randint(3, 4),
    tune.randn(),
    tune.choice([8, 1, 2.5]),
]


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(ORDERED), NUMBERS, NUMBERS)
def test_numbers_keep_their_order_and_come_to_lie_in_the_range(domain, first, second):
    space = Space({"a": domain})
    (low, _), (high, point) = (moved({"a": each}, space, Encoding(space)) for each in sorted([first, second]))
    assert low[0] <= high[0] + 1e-9
    assert space.is_complete(space.encode(space.decode(point)))


def test_the_earlier_winner_runs_as_it_was_after_given_points_and_the_next_ones_differ():
    earlier = SearchDriver(search.AutoSearch(), SQUARE)
    best = min(earlier.run(25, bowl), key=bowl)

    def make(warm_start):
        return search.TPESearch(warm_start=warm_start, points_to_evaluate=[{"x": 0.0, "y": 0.0}])

    driver = warmed(earlier, make=make)
    first, *winners = driver.run(4, bowl)
    assert first == {"x": 0, "y": 0} and winners[0] == best
    assert all(winner in earlier.configs for winner in winners)
    assert all(math.dist(a.values(), b.values()) > 0.1 for a, b in itertools.combinations(winners, 2))
    assert any("ranks by 'loss' of 25 configs in 0" in notice for notice in driver.notices)


def test_the_first_winner_is_the_one_that_experiments_agree_on_and_the_odd_one_out_has_its_turn():
    odd = searched(lambda config: bowl(config, 0.1, 0.9))
    agreeing = [searched(lambda config, scale=scale: scale * bowl(config)) for scale in (1e-3, 1, 1e3)]
    first, *others = warmed(odd, *agreeing).run(3, bowl)
    assert bowl(first) < 0.05 and min(bowl(each, 0.1, 0.9) for each in others) < 0.1


def test_winners_are_moved_into_another_space():
    earlier = searched(space=SQUARE | {"act": tune.choice(["old"]), "dropped": tune.uniform(0, 1)})
    space = {
        "x": tune.uniform(0, 0.6),
        "y": SQUARE["y"],
        "act": tune.choice(["a", "b"]),
        "new": tune.randint(0, 9),
    }
    configs = warmed(earlier, space=space).run(5, bowl)
    assert configs[0]["x"] == 0.6 and abs(configs[0]["y"] - 0.25) < 0.2
    assert all(
        Space(space).is_complete(Space(space).encode(each)) and each.keys() == space.keys()
        for each in configs
    )


def function_space(trial):
    trial.suggest_float("x", 0, 1)
    trial.suggest_float("y", 0, 0.9)


OWN_SPACES = {
    "optuna": lambda **settings: search.OptunaSearch(function_space, **settings),
    "hyperopt": lambda **settings: search.HyperOptSearch(
        {"x": hp.uniform("x", 0, 1), "y": hp.uniform("y", 0, 0.9) ** 2}, **settings
    ),
    "nevergrad": lambda **settings: search.NevergradSearch(
        space={"x": p.Scalar(), "y": p.Scalar(lower=0, upper=0.9)}, **settings
    ),
    "skopt": lambda **settings: search.SkOptSearch(space={"x": (0.0, 1.0), "y": (0.0, 0.9)}, **settings),
}
RESUMING = [
    search.AutoSearch,
    search.TPESearch,
    search.OptunaSearch,
    search.HyperOptSearch,
    search.NevergradSearch,
]


@pytest.mark.parametrize("make", OWN_SPACES.values(), ids=OWN_SPACES)
def test_winners_reach_a_space_in_a_library_s_own_form(make):
    earlier = searched()
    driver = warmed(earlier, space={}, make=make)
    assert driver.run(2, bowl)[0] == pytest.approx(min(earlier.configs, key=bowl))
    resumed = warmed(earlier, space={}, make=make, resume=driver)
    assert resumed.run(4, bowl) == driver.run(4, bowl)


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_winners_keep_to_what_a_sampler_allows():
    def run(sampler):
        return warmed(searched(), make=lambda **given: search.OptunaSearch(sampler=sampler, **given)).run(
            3, bowl
        )

    fixed = optuna.samplers.PartialFixedSampler({"y": 0.5}, optuna.samplers.RandomSampler(0))
    assert {config["y"] for config in run(fixed)} == {0.5}
    assert {config["x"] for config in run(optuna.samplers.GridSampler({"x": [0, 1], "y": [0, 1]}))} == {0, 1}


@pytest.mark.parametrize("make", RESUMING)
@pytest.mark.parametrize("cut", [2, 7])
def test_a_resume_picks_what_the_unbroken_run_would_have(make, cut):
    earlier = [searched(), searched(lambda config: bowl(config, 0.5))]
    space = SQUARE | {"new": tune.uniform(0, 1)}
    first = warmed(*earlier, space=space, make=make)
    first.run(cut, bowl)
    resumed = warmed(*earlier, space=space, make=make, resume=first)
    assert resumed.run(10 - cut, bowl) == first.run(10 - cut, bowl)


@pytest.mark.parametrize("make", [search.TPESearch, search.TuneBOHB])
def test_related_experiments_help_and_unrelated_ones_do_not_hold_the_search_back(make):
    def best(*earlier, trials):
        runs = (warmed(*earlier, make=make, seed=seed).run(trials, bowl) for seed in range(10))
        return statistics.median(min(map(bowl, configs)) for configs in runs)

    assert best(searched(lambda config: 1e4 * bowl(config, 0.75, 0.3)), trials=3) < best(trials=3) / 3
    assert best(searched(lambda config: -1e4 * bowl(config)), trials=40) < best(trials=20)


@pytest.mark.parametrize(
    "other",
    [
        None,
        conditions_of({"trainable": "edited"}, {}),
        conditions_of({"trainable": "bowl"}, {"stop": {"t": 1}}),
    ],
)
def test_only_the_same_code_and_limits_keep_a_config_from_running_again(other):
    earlier = searched(conditions=ALIKE)
    assert warmed(earlier, conditions=other).run(1, bowl) == [min(earlier.configs, key=bowl)]
    assert not [each for each in warmed(earlier, conditions=ALIKE).run(5, bowl) if each in earlier.configs]


def test_an_alike_winner_outside_the_range_is_moved_into_it():
    space = SQUARE | {"x": tune.uniform(0, 0.6)}
    assert warmed(searched(conditions=ALIKE), space=space, conditions=ALIKE).run(1, bowl)[0]["x"] == 0.6


@pytest.mark.parametrize("make", [*RESUMING, OWN_SPACES["optuna"]])
def test_pooled_scores_are_given_up_when_new_ones_are_of_another_scale(make):
    def loss(config):
        return 50 + bowl(config)

    earlier = searched(conditions=ALIKE)
    settings = {"make": make, "conditions": ALIKE, "space": SQUARE if make in RESUMING else {}}
    driver = warmed(earlier, **settings)
    assert driver.run(4, loss)[2] == min(earlier.configs, key=bowl)
    assert any("keeps only their ranks" in notice for notice in driver.notices)
    resumed = warmed(earlier, **settings, resume=driver)
    assert resumed.run(5, loss) == driver.run(5, loss)
    assert np.nanmin(resumed.searcher._data.scores) >= 50


USELESS = {
    "has a score": lambda: searched(lambda _: None),
    "can be used for x, y": lambda: searched(lambda config: config["z"], space={"z": tune.uniform(0, 1)}),
}


@pytest.mark.parametrize("reason", USELESS)
def test_an_experiment_with_nothing_to_teach_is_refused_alone_and_passed_over_among_others(reason):
    with pytest.raises(ConfigError, match=f"nothing to teach.*{reason}"):
        warmed(USELESS[reason]())
    driver = warmed(USELESS[reason](), searched())
    assert bowl(driver.run(1, bowl)[0]) < 0.05 and reason in driver.notices[0]


def test_an_experiment_whose_scores_all_tie_gives_a_cold_start():
    driver = warmed(searched(lambda _: 1))
    assert driver.run(3, bowl) == warmed().run(3, bowl) and "scored the same" in driver.notices[0]
