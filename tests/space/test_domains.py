import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tune

units = st.floats(0, 1)


def draws(domain, count=300):
    return domain.sample(size=count, random_state=0)


def test_quantized_integers_are_multiples_inside_the_bounds():
    assert set(draws(tune.qrandint(1, 10, 3), 50)) == {3, 6, 9}


def test_randint_leaves_out_its_upper_bound_and_qrandint_has_it():
    assert set(draws(tune.randint(1, 4))) == set(draws(tune.lograndint(1, 4))) == {1, 2, 3}
    assert set(draws(tune.qrandint(1, 4))) == set(draws(tune.qlograndint(1, 4))) == {1, 2, 3, 4}


def test_steps_come_out_as_people_write_them():
    assert set(draws(tune.quniform(0.1, 0.1 * 3, 0.1))) == {0.1, 0.2, 0.3}
    assert min(draws(tune.qloguniform(1e-9, 1, 0.01))) == 0.01
    assert all(value == round(value, 1) for value in draws(tune.qrandn(0, 1, 0.1)))


@pytest.mark.parametrize("bounds", [(1, 100), (1.1, 100)])
def test_the_kind_of_range_decides_the_type(bounds):
    assert {type(value) for value in draws(tune.loguniform(*bounds))} == {float}
    assert {type(value) for value in draws(tune.quniform(*bounds, 1))} == {float}
    assert {type(value) for value in draws(tune.qrandint(10.0, np.int64(100), 5))} == {int}


def test_options_keep_their_types():
    assert {(type(value), value) for value in draws(tune.choice([1, "1", None]))} == {
        (int, 1),
        (str, "1"),
        (type(None), None),
    }
    assert tune.choice([[1, 2]]).sample() == [1, 2]
    assert tune.choice([(1, 2)]).sample() == (1, 2)
    assert type(tune.choice(np.array([16, 32])).sample()) is int


def test_distributions_have_the_right_shape():
    assert np.mean(np.array(draws(tune.loguniform(1e-4, 1), 4000)) < 1e-2) == pytest.approx(0.5, abs=0.03)
    assert np.mean(np.array(draws(tune.lograndint(1, 10_000), 4000)) < 70) == pytest.approx(0.5, abs=0.03)
    assert np.bincount(draws(tune.qrandint(0, 2), 3000)) == pytest.approx([1000] * 3, rel=0.1)
    normal = draws(tune.randn(5, 2), 4000)
    assert (np.mean(normal), np.std(normal)) == pytest.approx((5, 2), abs=0.1)


@pytest.mark.parametrize("source", [int, random.Random, np.random.default_rng, np.random.RandomState])
def test_sampling_takes_any_generator(source):
    first, again, other = (tune.uniform(0, 1).sample(random_state=source(seed)) for seed in (1, 1, 2))
    assert first == again != other


def test_every_domain_samples():
    assert tune.grid_search([7]).sample() == 7
    assert tune.sample_from(lambda spec: spec.config.a * 2).sample({"a": 4}) == 8
    assert tune.choice([{"depth": tune.randint(3, 4)}]).sample() == {"depth": 3}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tune.uniform(2, 1), r"reversed.*uniform\(1, 2\)"),
        (lambda: tune.randint(3, 3), "empty"),
        (lambda: tune.uniform(1, 1), "empty"),
        (lambda: tune.qrandint(1, 2, 5), "no multiple of 5"),
        (lambda: tune.loguniform(0, 1), "above 0"),
        (lambda: tune.qlograndint(-1, 8, 2), "above 0"),
        (lambda: tune.quniform(0, 1, 0), "step"),
        (lambda: tune.randint(0.5, 3), "whole numbers.*uniform"),
        (lambda: tune.uniform("0", 1), "numbers"),
        (lambda: tune.uniform(0, math.inf), "finite"),
        (lambda: tune.randn(0, 0), "standard deviation"),
        (lambda: tune.choice([]), "empty"),
        (lambda: tune.choice("relu"), "list of options"),
        (lambda: tune.grid_search(3), "list of options"),
        (lambda: tune.sample_from(3), "function"),
    ],
)
def test_bad_domains_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@given(st.floats(1e-9, 1e6), st.floats(1.001, 1e6), st.sampled_from([tune.uniform, tune.loguniform]), units)
def test_floats_stay_inside_and_map_back(lower, ratio, make, unit):
    domain = make(lower, lower * ratio)
    value = domain.from_unit(unit)
    assert lower <= value <= lower * ratio
    assert domain.to_unit(value) == pytest.approx(unit, abs=1e-9)


@given(
    st.integers(1, 10**6),
    st.integers(0, 10**6),
    st.integers(1, 50),
    st.sampled_from([tune.qrandint, tune.qlograndint]),
    units,
)
def test_steps_stay_inside_and_map_back(lower, width, step, make, unit):
    domain = make(lower, lower + width + step, step)
    value = domain.from_unit(unit)
    assert lower <= value <= lower + width + step
    assert value % step == 0
    assert domain.from_unit(domain.to_unit(value)) == value


@pytest.mark.parametrize(
    ("arguments", "words"),
    [({"config": 5}, "pass size="), ({"size": -1}, "how many"), ({"random_state": "a"}, "a generator")],
)
def test_a_bad_call_of_sample_is_explained(arguments, words):
    with pytest.raises(ValueError, match=words):
        tune.uniform(0, 1).sample(**arguments)
