"""What each adapter has beyond the contract: its library's own spaces and settings."""

import math
import statistics
import sys

import numpy as np
import pytest

import tune
from tune.core import events as ev
from tune.core.errors import ConfigError, TuneError
from tune.core.ranking import Objective, parse_constraint
from tune.search import (
    BayesOptSearch,
    HyperOptSearch,
    NevergradSearch,
    NoSuggestion,
    OptunaSearch,
    SkOptSearch,
)
from tune.testing.searchers import SearchDriver

LINE = {"x": tune.uniform(0, 1)}


def distance(config):
    return (config["x"] - 0.8) ** 2


def configs_of(searcher, count=4, space=None, loss=distance, **settings):
    """Also checks that every config leads back into the space, without which nothing is learnt from it."""
    driver = SearchDriver(searcher, space or {}, **settings)
    configs = driver.run(count, loss)
    assert len(configs) == count and searcher._data.outside == 0
    return configs


def kinds(configs, key):
    return {type(config[key]) for config in configs}


@pytest.mark.parametrize(
    ("searcher", "module", "package"),
    [
        (SkOptSearch, "skopt", "scikit-optimize"),
        (BayesOptSearch, "bayes_opt", "bayesian-optimization"),
        (NevergradSearch, "nevergrad", "nevergrad"),
        (HyperOptSearch, "hyperopt", "hyperopt"),
        (OptunaSearch, "optuna", "optuna"),
    ],
)
def test_a_missing_library_gives_the_command_to_install_it(searcher, module, package, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=f"pip install {package}$"):
        searcher()


def test_a_library_s_range_is_never_taken_for_a_constant():
    from hyperopt import hp
    from nevergrad import p
    from optuna.distributions import FloatDistribution
    from skopt.space import Real

    for kind, given in [
        (HyperOptSearch, hp.uniform("y", 0, 1)),
        (NevergradSearch, p.Scalar()),
        (OptunaSearch, FloatDistribution(0, 1)),
        (SkOptSearch, Real(0, 1)),
    ]:
        for searcher, config in [
            (kind(space=LINE | {"y": given}), {}),
            (kind(), LINE | {"y": tune.choice([1, given])}),
            (BayesOptSearch(), LINE | {"y": given}),
        ]:
            with pytest.raises(ConfigError, match="range at 'y' for a constant"):
                SearchDriver(searcher, config)


def test_a_space_replaces_a_constant_of_the_config_but_not_a_range():
    assert configs_of(BayesOptSearch({"x": (2, 3)}), 1, {"x": 0})[0]["x"] >= 2
    for config in (LINE, {"x": tune.sample_from(lambda: 1)}, {"x": {"below": tune.uniform(0, 1)}}):
        with pytest.raises(ConfigError, match="has a range both in the config and"):
            SearchDriver(BayesOptSearch({"x": 3, "y": (0, 1)}), config)


class TestSkOpt:
    def test_its_own_space(self):
        from skopt.space import Categorical, Integer, Real

        space = {
            "x": (0.0, 1.0),
            "rate": Real(1e-4, 1, "log-uniform"),
            "n": Integer(1, 2),
            "act": Categorical(["a", "b"], prior=[1, 0]),
        }
        configs = configs_of(SkOptSearch(space=space, n_initial_points=7), 8, {"epochs": 3})
        assert kinds(configs, "n") == {int} and {config["n"] for config in configs} == {1, 2}
        assert all(config["epochs"] == 3 and config["act"] == "a" for config in configs[:7])

    def test_an_optimizer_gives_its_model_its_ranges_and_its_results(self):
        from skopt import Optimizer
        from skopt.utils import cook_estimator

        dimensions = [(0.0, 2.0)]
        optimizer = Optimizer(dimensions, cook_estimator("GP", dimensions), n_initial_points=6, acq_func="EI")
        points = [[x] for x in (0.0, 0.4, 0.7, 1.0, 1.5, 2.0)]
        optimizer.tell(points, [distance({"x": x}) for (x,) in points], fit=False)
        assert configs_of(SkOptSearch(optimizer, ["x"]), 1)[0]["x"] == pytest.approx(0.8, abs=0.05)
        assert len(optimizer.Xi) == 6

    def test_evaluated_points_teach_without_being_run(self):
        points = [{"x": x} for x in np.linspace(0, 1, 10).tolist()]
        searcher = SkOptSearch(points_to_evaluate=points, evaluated_rewards=list(map(distance, points)))
        assert configs_of(searcher, 1, LINE)[0]["x"] == pytest.approx(0.8, abs=0.02)

    def test_bad_settings(self):
        from skopt import Optimizer

        with pytest.raises(ConfigError, match="a name for each dimension"):
            SearchDriver(SkOptSearch(space=[(0.0, 1.0)]), {})
        with pytest.raises(ConfigError, match="space must be a dict"):
            SearchDriver(SkOptSearch(space=5), {})
        with pytest.raises(ConfigError, match="brings its own ranges"):
            SkOptSearch(Optimizer([(0.0, 1.0)], "ET"), {"x": (5.0, 6.0)})
        with pytest.raises(ConfigError, match="evaluated_rewards must be a list"):
            SkOptSearch(points_to_evaluate=[{"x": 1}], evaluated_rewards=1)
        with pytest.raises(ConfigError, match="Give one for each"):
            SkOptSearch(points_to_evaluate=[{"x": 1}], evaluated_rewards=[1, 2])
        with pytest.raises(ConfigError, match="x has a range both in the config and"):
            SearchDriver(SkOptSearch(space={"x": (0.0, 1.0)}), LINE)


class TestBayesOpt:
    @pytest.mark.parametrize("kind", ["ucb", "ei", "poi"])
    def test_its_own_space_with_each_acquisition(self, kind):
        searcher = BayesOptSearch(
            {"x": (0, 2)}, utility_kwargs={"kind": kind, "kappa": 1, "xi": 0}, random_search_steps=8
        )
        configs = configs_of(searcher, 10)
        assert kinds(configs, "x") == {float} and min(map(distance, configs[8:])) < 0.01

    def test_it_says_which_of_ray_s_arguments_do_nothing(self):
        driver = SearchDriver(BayesOptSearch(patience=3), LINE, constraints=(parse_constraint("size < 1"),))
        assert (
            "does not steer by constraints" in driver.notices[0]
            and "does not use patience" in driver.notices[1]
        )

    def test_bad_settings(self):
        with pytest.raises(ConfigError, match="Did you mean 'kappa'"):
            BayesOptSearch(utility_kwargs={"kapa": 1})
        with pytest.raises(ConfigError, match="utility_kwargs must be a dict"):
            BayesOptSearch(utility_kwargs="ucb")
        with pytest.raises(ConfigError, match="needs a single objective"):
            SearchDriver(BayesOptSearch(), LINE, objectives=(Objective("a", "min"), Objective("b", "min")))


class TestHyperOpt:
    def test_its_own_space(self):
        from hyperopt import hp
        from hyperopt.pyll import scope

        space = {
            "x": hp.uniform("x", 0, 1),
            "rate": hp.loguniform("rate", math.log(1e-4), math.log(1e-1)),
            "epochs": scope.int(hp.quniform("epochs", 10, 100, 10)),
            "depth": 1 + hp.randint("depth", 3),
            "trees": hp.uniformint("trees", 1, 5),
            "decay": 10 ** -hp.uniform("decay", 2, 5),
            "scale": hp.lognormal("scale", 0, 1),
            "steps": hp.qlognormal("steps", 2, 1, 2),
            "act": hp.pchoice("act", [(0.9, "relu"), (0.1, "tanh")]),
            "solver": hp.choice(
                "solver", [{"kind": "sgd", "momentum": hp.normal("momentum", 0, 1)}, {"kind": "adam"}]
            ),
        }
        configs = configs_of(HyperOptSearch(space, n_initial_points=25), 30)
        assert kinds(configs, "epochs") == kinds(configs, "depth") == kinds(configs, "trees") == {int}
        assert {config["depth"] for config in configs} == {1, 2, 3}
        assert all(
            1e-4 <= c["rate"] <= 1e-1 and 1e-5 <= c["decay"] <= 1e-2 and c["scale"] > 0 for c in configs
        )
        assert all(config["steps"] % 2 == 0 for config in configs)
        assert sum(config["act"] == "relu" for config in configs) > 20
        assert {len(config["solver"]) for config in configs} == {1, 2}

    def test_it_learns_through_an_expression(self):
        from hyperopt import hp

        configs = configs_of(HyperOptSearch({"x": 5 - hp.uniform("u", 0, 5)}, n_initial_points=10), 50)
        assert statistics.median(map(distance, configs[20:])) < 0.6  # At random, 2.9.

    def test_what_cannot_be_read_is_refused_with_the_way_round(self):
        from hyperopt import hp

        a, b = hp.uniform("a", -1, 1), hp.uniform("b", 0, 1)
        for space in ({"x": a + b}, {"x": a, "y": a}, {"x": a * a}):
            with pytest.raises(ConfigError, match=r"'a'.*sample_from"):
                SearchDriver(HyperOptSearch(space), {})


class TestNevergrad:
    def test_its_own_space(self):
        from nevergrad import p

        space = p.Instrumentation(
            x=p.Scalar(lower=0, upper=1),
            rate=p.Log(lower=1e-4, upper=1),
            n=p.Scalar(lower=1, upper=12).set_integer_casting(),
            free=p.Scalar(init=100.0),
            act=p.Choice(["a", "b"]),
            size=p.TransitionChoice([8, 16, 32]),
            weights=p.Array(shape=(2,), lower=0, upper=3),
            name="net",
        )
        configs = configs_of(NevergradSearch("TwoPointsDE", space=space), 20)
        assert kinds(configs, "n") == {int} and kinds(configs, "rate") == {float}
        assert statistics.median(config["rate"] for config in configs) < 0.2  # Not on a linear scale.
        assert all(95 < c["free"] < 105 and c["size"] in (8, 16, 32) and c["name"] == "net" for c in configs)
        assert all(
            len(c["weights"]) == 2 and 0 <= min(c["weights"]) <= max(c["weights"]) <= 3 for c in configs
        )

    @pytest.mark.parametrize("name", ["TwoPointsDE", "CMA", "PSO", "TBPSA"])
    def test_other_optimizers_by_class(self, name):
        import nevergrad as ng

        state = np.random.get_state()[1].tolist()
        configs = configs_of(
            NevergradSearch(getattr(ng.optimizers, name)), 60, LINE | {"y": LINE["x"]}, num_samples=60
        )
        assert min(map(distance, configs)) < 1e-3
        assert np.random.get_state()[1].tolist() == state

    def test_an_instance_with_the_names_of_its_array(self):
        import nevergrad as ng

        configs = configs_of(
            NevergradSearch(ng.optimizers.OnePlusOne(parametrization=2), space=["x", "y"]), 60
        )
        assert min(map(distance, configs)) < 0.01

    def test_bad_settings(self):
        from nevergrad import p

        with pytest.raises(ConfigError, match="Did you mean 'TwoPointsDE'"):
            NevergradSearch("TwoPointDE")
        with pytest.raises(ConfigError, match="keywords only"):
            SearchDriver(NevergradSearch(space={"x": p.Instrumentation(p.Scalar(), y=p.Scalar())}), {})
        with pytest.raises(TuneError, match=r"popsiz.*optimizer_kwargs"):
            SearchDriver(NevergradSearch(optimizer_kwargs={"popsiz": 3}), LINE).ask()


def define_by_run(trial):
    trial.suggest_float("x", 0, 1)
    if trial.suggest_categorical("solver/kind", ["sgd", "adam"]) == "sgd":
        trial.suggest_float("solver/momentum", 0, 1)
    return {"epochs": 3}


class TestOptuna:
    def test_its_own_space(self):
        from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

        space = {
            "x": FloatDistribution(0.05, 0.95, step=0.3),
            "n": IntDistribution(1, 10, step=3),
            "net": {
                "act": CategoricalDistribution(["a", None]),
                "rate": FloatDistribution(1e-4, 1, log=True),
            },
        }
        configs = configs_of(OptunaSearch(space), 25)
        assert {config["x"] for config in configs} == {0.05, 0.35, 0.65, 0.95}
        assert {config["n"] for config in configs} == {1, 4, 7, 10}
        assert {config["net"]["act"] for config in configs} == {"a", None}

    def test_a_define_by_run_function_takes_points_resumes_and_learns(self):
        point = {"x": 0.25, "solver": {"kind": "adam"}}
        first = SearchDriver(OptunaSearch(define_by_run, points_to_evaluate=[point]), {"data": "here"})
        assert first.run(25, distance)[0] == point | {"epochs": 3, "data": "here"}
        second = SearchDriver(
            OptunaSearch(define_by_run, points_to_evaluate=[point]), {"data": "here"}, resume=first
        )
        assert statistics.median(map(distance, second.run(9, distance))) < 0.02
        assert len({config["x"] for config in second.configs}) == 34
        assert all(("momentum" in c["solver"]) == (c["solver"]["kind"] == "sgd") for c in second.configs)

    def test_it_learns_from_a_function_that_replaces_what_it_suggested(self):
        def searcher():
            return OptunaSearch(lambda trial: {"x": trial.suggest_float("x", 10, 20) / 10 - 1})

        first = SearchDriver(searcher(), {})
        assert statistics.median(map(distance, first.run(30, distance)[15:])) < 0.02  # At random, 0.09.
        resumed = SearchDriver(searcher(), {}, resume=first)
        assert statistics.median(map(distance, resumed.run(9, distance))) < 0.02

    def test_it_says_what_it_was_given_in_vain(self):
        searcher = OptunaSearch(define_by_run, points_to_evaluate=[{"xx": 0.5}], study_name="s")
        driver = SearchDriver(searcher, {})
        driver.ask()
        assert "without storage" in driver.notices[0] and "has 'xx'" in driver.notices[1]

    def test_a_stored_study_that_does_not_fit_is_refused_before_any_trial(self, tmp_path):
        import optuna

        url, space = f"sqlite:///{tmp_path}/study.db", LINE | {"act": tune.choice(["a", "b"])}
        SearchDriver(OptunaSearch(storage=url), space).run(2, distance)
        assert optuna.get_all_study_names(url) == ["optuna"]
        SearchDriver(OptunaSearch(storage=url), space | {"x": tune.uniform(0, 2)}).run(2, distance)
        with pytest.raises(ConfigError, match=r"is to minimize.*another study_name"):
            SearchDriver(OptunaSearch(storage=url), space, objectives=(Objective("loss", "max"),))
        with pytest.raises(ConfigError, match=r"for 'act'.*another study_name"):
            SearchDriver(OptunaSearch(storage=url), LINE | {"act": tune.choice(["a", "c"])})
        with pytest.raises(ConfigError, match="cannot open its storage"):
            SearchDriver(OptunaSearch(storage="study.db"), LINE)

    def test_a_finite_define_by_run_function_is_used_up(self):
        driver = SearchDriver(OptunaSearch(lambda trial: {"y": trial.suggest_int("x", 1, 14)}), {})
        assert sorted(config["x"] for config in driver.run(20, distance)) == list(range(1, 15))
        assert driver.ask() is NoSuggestion.EXHAUSTED

    def test_a_seeded_sampler_goes_on_after_a_resume_where_it_left_off(self):
        from optuna.samplers import RandomSampler

        searcher = OptunaSearch(sampler=RandomSampler(seed=1))
        unbroken = SearchDriver(searcher, LINE).run(12, distance)
        first = SearchDriver(searcher, LINE)
        first.run(6, distance)
        assert SearchDriver(searcher, LINE, resume=first).run(6, distance) == unbroken[6:]

    def test_a_sampler_sees_the_real_names_and_values(self):
        from optuna.samplers import GridSampler

        searcher = OptunaSearch(sampler=GridSampler({"x": [2.0, 3.0], "act": ["b"]}))
        driver = SearchDriver(searcher, {"x": tune.uniform(1, 5), "act": tune.choice(["a", "b"])})
        assert sorted(tuple(config.values()) for config in driver.run(2, distance)) == [(2, "b"), (3, "b")]

    def test_a_storage_gets_each_trial_once_with_its_true_state(self):
        import optuna

        storage, driver = optuna.storages.InMemoryStorage(), None
        for _ in range(2):
            driver = SearchDriver(OptunaSearch(storage=storage, study_name="s"), LINE, resume=driver)
            driver.run(2, distance)
            driver.report(trial := driver.ask(), loss=0.0)
            driver.end(trial, "scheduler")
            driver.emit(ev.RunEnded(0.0, "done"))
        trials = optuna.load_study(study_name="s", storage=storage).trials
        assert [trial.state.name for trial in trials] == ["COMPLETE", "COMPLETE", "PRUNED"] * 2
        assert [trial.params for trial in trials] == driver.configs

    def test_several_objectives(self):
        driver = SearchDriver(OptunaSearch(), LINE, objectives=(Objective("a", "min"), Objective("b", "max")))
        for _ in range(30):
            driver.report(trial := driver.ask(), a=distance(trial.config), b=-abs(trial.config["x"] - 0.9))
            driver.end(trial)
        assert 0.7 < statistics.median(config["x"] for config in driver.configs[15:]) < 1

    def test_bad_settings(self):
        from optuna.samplers import RandomSampler

        with pytest.raises(ConfigError, match="Give your sampler the seed"):
            OptunaSearch(sampler=RandomSampler(), seed=1)
        with pytest.raises(ConfigError, match="training goes in the trainable"):
            SearchDriver(OptunaSearch(lambda trial: 0.5), {}).ask()
