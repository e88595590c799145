import cmath
import collections
import itertools
import json
import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tune
from tune.core.policy import RunContext
from tune.search import BasicVariantGenerator, NoSuggestion
from tune.space import grid
from tune.space.resolve import resolve
from tune.space.space import Space
from tune.space.values import identity_of


def started(config, num_samples=1, seed=0, **arguments):
    searcher = BasicVariantGenerator(**arguments)
    searcher.setup(RunContext(space=Space(config), num_samples=num_samples, seed=seed))
    searcher.caught_up()
    return searcher


def configs(config, num_samples=1, **arguments):
    searcher = started(config, num_samples, **arguments)
    planned = searcher.planned_trials()
    found = [suggestion.config for suggestion in iter(lambda: searcher.propose(0), NoSuggestion.EXHAUSTED)]
    assert len(found) == planned
    return found


def test_samples_multiply_the_grid():
    found = configs(
        {"a": tune.grid_search([1, 2]), "b": {"grid_search": ["x", "y"]}, "c": tune.uniform(0, 1)}, 3
    )
    assert collections.Counter((each["a"], each["b"]) for each in found) == dict.fromkeys(
        itertools.product([1, 2], "xy"), 3
    )
    assert len({each["c"] for each in found}) == 12


def test_a_huge_grid_costs_nothing_up_front():
    searcher = started(
        {"a": tune.grid_search(range(10**9)), **{f"p{i}": tune.grid_search(range(10)) for i in range(9)}}
    )
    assert searcher.planned_trials() == 10**18
    assert [searcher.propose(number).config["p8"] for number in range(3)] == [0, 1, 2]


def test_domains_nest_in_dicts_lists_and_tuples():
    Pair = collections.namedtuple("Pair", "left right")
    one = tune.randint(1, 2)
    [config] = configs(
        {"a": {"b": [one, (one, {"c": one})]}, "pair": Pair(one, 0), "kept": collections.OrderedDict(x=one)}
    )
    assert config == {"a": {"b": [1, (1, {"c": 1})]}, "pair": (1, 0), "kept": {"x": 1}}
    assert (type(config["pair"]), type(config["kept"])) == (Pair, collections.OrderedDict)


def test_a_choice_of_domains_is_conditional():
    space = {
        "model": tune.choice(
            [{"kind": "tree", "depth": tune.randint(1, 4)}, {"kind": "svm", "c": tune.uniform(1, 2)}]
        )
    }
    assert {tuple(each["model"]) for each in configs(space, 30)} == {("kind", "depth"), ("kind", "c")}


def test_a_choice_and_the_domain_that_it_picks_are_independent():
    values = [
        each["x"] for each in configs({"x": tune.choice([tune.uniform(0, 1), 5])}, 200) if each["x"] != 5
    ]
    assert max(values) > 0.9


def test_functions_resolve_by_dependency_in_any_order():
    [config] = configs(
        {
            "c": tune.sample_from(lambda spec: spec.config.inner.b + 1),
            "inner": {
                "b": tune.sample_from(lambda config: config["a"] * 2),
                "d": tune.sample_from(lambda spec: spec.config.c),
            },
            "sizes": [3, tune.sample_from(lambda spec: spec.config.sizes[0] * 2)],
            "plain": tune.sample_from(lambda: 9),
            "a": tune.sample_from(lambda spec: tune.randint(5, 6)),
        }
    )
    assert config == {"c": 11, "inner": {"b": 10, "d": 11}, "sizes": [3, 6], "plain": 9, "a": 5}


def test_a_dependent_grid_is_expanded():
    found = configs(
        {
            "a": tune.grid_search([1, 3]),
            "b": tune.sample_from(lambda spec: tune.grid_search(range(spec.config.a))),
        }
    )
    assert [(each["a"], each["b"]) for each in found] == [(1, 0), (3, 0), (3, 1), (3, 2)]


def test_grids_inside_grid_options_are_expanded():
    found = configs({"m": tune.grid_search([{"k": tune.grid_search([1, 2])}, "none"])})
    assert [each["m"] for each in found] == [{"k": 1}, {"k": 2}, "none"]


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (
            {"a": tune.sample_from(lambda s: s.config.b), "b": tune.sample_from(lambda s: s.config.a)},
            "a -> b -> a",
        ),
        ({"depth": 1, "b": tune.sample_from(lambda s: s.config.detph)}, "'b'.*Did you mean 'depth'"),
    ],
)
def test_broken_functions_are_explained(space, message):
    with pytest.raises(ValueError, match=message):
        configs(space)


def test_the_seed_fixes_functions_that_use_the_global_generators():
    space = {
        "a": tune.sample_from(lambda _: np.random.rand()),
        "b": tune.sample_from(lambda _: random.random()),
    }
    before = random.getstate()
    first = configs(space, 3, seed=1)
    assert random.getstate() == before
    assert first == configs(space, 3, seed=1) != configs(space, 3, seed=2)
    assert len({value for each in first for value in each.values()}) == 6


def test_seeded_configs_never_change():
    """A stored experiment resumes with the draws of the release that began it."""
    assert configs({"x": tune.randint(0, 1000)}, 3, seed=0) == [{"x": 250}, {"x": 354}, {"x": 59}]


def test_starting_points_come_first_and_take_the_place_of_samples():
    found = configs(
        {"a": tune.uniform(0, 1), "b": tune.grid_search([1, 2])},
        3,
        points_to_evaluate=[{"a": 7, "b": 9}, {"a": 8}],
    )
    assert found[:3] == [{"a": 7, "b": 9}, {"a": 8, "b": 1}, {"a": 8, "b": 2}]
    assert len(found) == 5


def test_constant_grid_search_shares_draws_across_the_grid():
    found = configs({"a": tune.uniform(0, 1), "b": tune.grid_search([1, 2])}, 2, constant_grid_search=True)
    assert found[0]["a"] == found[1]["a"] != found[2]["a"] == found[3]["a"]


leaves = st.sampled_from(
    [
        1,
        "x",
        None,
        tune.uniform(0, 1),
        tune.randint(0, 5),
        tune.qloguniform(0.1, 9, 0.1),
        tune.choice([1, 1.0, True, len, [1]]),
    ]
)
trees = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | st.dictionaries(st.sampled_from("abc"), inner, max_size=3)
        | st.lists(inner, min_size=1, max_size=3).map(tune.choice)
    ),
    max_leaves=8,
)


@given(trees, st.integers(0, 99))
def test_a_config_encodes_to_a_point_that_decodes_to_it(tree, seed):
    space = Space({"root": tree})
    config = space.decode(space.sample(random.Random(seed).random))
    point = space.encode(config)
    assert space.is_complete(point)
    assert space.decode(point) == config


def test_options_are_known_by_value_when_the_space_is_edited():
    first, second = (lambda x: x + 1), (lambda x: x * 2)
    edited = Space({"f": tune.choice([abs, lambda x: x * 2, first]), "n": tune.randint(0, 3)})
    assert edited.encode({"f": second, "n": 7}) == {"f": 1}


def test_functions_of_one_name_are_different_options():
    assert len({identity_of(each) for each in (math.sqrt, cmath.sqrt, np.sqrt)}) == 3


def test_a_function_gets_a_finished_part_as_a_real_dict():
    model = {"depth": tune.randint(3, 4), "head": {"width": 8}}
    computed = {
        "dumped": lambda spec: json.dumps(spec.config.model),
        "printed": lambda spec: f"{spec['model']}",
        "widened": lambda spec: spec.config.model | {"depth": 2 * spec.config.model.head.width},
        "same": lambda spec: spec.config.model,
        "asks": lambda spec: "asks" in spec.config,
    }
    config = Space({"model": model} | {key: tune.sample_from(it) for key, it in computed.items()}).decode({})
    plain = {"depth": 3, "head": {"width": 8}}
    assert config == {
        "model": plain,
        "dumped": json.dumps(plain),
        "printed": str(plain),
        "widened": {**plain, "depth": 16},
        "same": plain,
        "asks": True,
    }
    parts = (config["same"], config["same"]["head"], config["widened"], config["widened"]["head"])
    assert set(map(type, parts)) == {dict}


@pytest.mark.parametrize("value", [{tune.uniform(0, 1)}, tune.choice([1, frozenset([tune.randint(0, 2)])])])
def test_a_domain_in_a_set_is_refused(run_here, value):
    with pytest.raises(tune.ConfigError, match=r"'lr'.*would never be drawn"):
        run_here(lambda config: 1, config={"lr": value})


@settings(max_examples=25)
@given(st.permutations(range(6)))
def test_remembering_computed_grids_changes_no_config(order):
    entries = [
        ("a", tune.grid_search([1, 2])),
        ("b", tune.sample_from(lambda spec: tune.grid_search(range(spec.config.a + 1)))),
        ("noise", tune.sample_from(lambda: random.random())),
        ("c", tune.sample_from(lambda spec: {"grid_search": [spec.config.b, spec.config.noise]})),
        ("d", {"e": tune.sample_from(lambda spec: tune.grid_search([spec.config.c, tune.uniform(0, 1)]))}),
        ("f", tune.sample_from(lambda spec: tune.grid_search([None, spec.config.d]))),
    ]
    tree = dict(entries[index] for index in order)

    def draw(point, path):
        return random.Random(repr((path, {**point, "f": None}))).random()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grid, "resolve", lambda *given: resolve(*given[:-1]))
        expected = [config for _, config in grid.expand(tree, draw)]
    assert [config for _, config in grid.expand(tree, draw)] == expected
    assert len(expected) == (2 + 3) * 2 * 2 * 2
