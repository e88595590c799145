"""Searchers under the real `tune.run`."""

import math
import statistics
import threading

import numpy as np
import pytest

import tune
from tune.core import events as ev
from tune.core.errors import ConfigError
from tune.core.policy import RunContext
from tune.core.ranking import Objective
from tune.core.state import ExperimentState
from tune.executors.simulated import SimulatedTrainable
from tune.plugins import RunStarted, TrialEnded, TrialPaused, TrialStarted
from tune.schedulers import ASHAScheduler, HyperBandForBOHB
from tune.search import (
    AutoSearch,
    BasicVariantGenerator,
    BayesOptSearch,
    ConcurrencyLimiter,
    HyperOptSearch,
    NevergradSearch,
    OptunaSearch,
    Searcher,
    SkOptSearch,
    TPESearch,
    TuneBOHB,
)
from tune.space.space import Space
from tune.testing import SimulatedExecutor, check_invariants, read_events

SQUARE = {"x": tune.uniform(0, 1), "y": tune.uniform(0, 1)}


def bowl(config):
    return (config["x"] - 0.9) ** 2 + (config["y"] - 0.2) ** 2


def train(config):
    return {"loss": bowl(config)}


def curve(config, step, previous):
    return {"loss": bowl(config) + 1 / step}


@pytest.fixture
def run(tmp_path):
    def run(trainable=train, **options):
        defaults = {
            "config": SQUARE,
            "metric": "loss",
            "mode": "min",
            "seed": 0,
            "name": "run",
            "loggers": [],
        }
        defaults |= {"storage_path": tmp_path, "executor": "inline", "verbose": 0}
        return tune.run(trainable, **defaults | options)

    return run


def configs(analysis):
    return [trial.config for trial in analysis.trials]


@pytest.mark.parametrize(
    "name", ["auto", "gp", "tpe", "bohb", "skopt", "bayesopt", "nevergrad", "hyperopt", "optuna"]
)
def test_each_name_searches_and_resumes_past_a_nan(run, name):
    def risky(config):
        return {"loss": math.nan if tune.get_context().trial_id == "trial_00001" else bowl(config)}

    first = run(risky, search_alg=name, num_samples=6)
    analysis = run(risky, search_alg=name, num_samples=12, resume=True)
    assert configs(analysis)[:6] == configs(first)
    assert len({(config["x"], config["y"]) for config in configs(analysis)}) == 12
    assert {trial.status for trial in analysis.trials} == {"TERMINATED"}
    assert analysis.best_trial.trial_id != "trial_00001"


def test_the_same_seed_gives_the_same_trials_with_hyperband(run):
    def search(name):
        options = {"search_alg": "auto", "scheduler": "hyperband", "executor": SimulatedExecutor(1)}
        analysis = run(SimulatedTrainable(curve), name=name, num_samples=15, **options)
        return [(trial.config, trial.last_result["training_iteration"]) for trial in analysis.trials]

    assert search("first") == search("second")


def test_only_the_extra_trials_run_and_they_know_the_earlier_ones(run):
    run(search_alg="random", num_samples=25)
    extra = configs(run(search_alg="auto", num_samples=28, resume=True))[25:]
    assert len(extra) == 3 and min(map(bowl, extra)) < 0.003


def test_an_interrupted_search_goes_on_to_the_full_count(run):
    class Crash(BaseException):
        pass

    class Crashing(AutoSearch):
        def propose(self, number):
            if number == 12:
                raise Crash
            return super().propose(number)

    with pytest.raises(Crash):
        run(search_alg=Crashing(), num_samples=20)
    found = configs(run(search_alg="auto", num_samples=20, resume=True))
    assert len({tuple(config.values()) for config in found}) == 20
    assert statistics.median(map(bowl, found[12:])) < 0.02


def test_a_warm_start_reads_a_folder_whose_options_are_objects(run):
    space = SQUARE | {"shape": tune.choice([math.sqrt, math.exp, lambda value: value + 5])}

    def shaped(config):
        return {"loss": config["shape"](bowl(config))}

    earlier = run(shaped, config=space, num_samples=40, name="earlier")
    analysis = run(
        shaped, config=space, num_samples=4, search_alg=AutoSearch(warm_start=earlier.experiment_path)
    )
    assert len(analysis.trials) == 4 and analysis.best_result["loss"] < earlier.best_result["loss"]


def test_bayesopt_learns_from_an_analysis_and_brings_its_own_space(run):
    earlier = run(num_samples=20, name="earlier")
    searcher = BayesOptSearch({"x": (0, 1), "y": (0, 1)}, analysis=earlier, utility_kwargs={"kappa": 0})
    assert run(config={}, search_alg=searcher, num_samples=2).best_result["loss"] < 0.01


def test_a_warm_start_from_nowhere_is_refused_before_anything_runs(run, tmp_path):
    with pytest.raises(tune.TuneError, match="nowhere"):
        run(search_alg=AutoSearch(warm_start=tmp_path / "nowhere"))
    assert not (tmp_path / "run").exists()


def test_a_used_up_space_ends_the_run_and_it_says_so(run, capsys):
    space = {"x": tune.grid_search([0, 1]), "y": tune.choice([0, 1, 2])}
    assert len(run(config=space, search_alg="tpe", num_samples=50, verbose=1).trials) == 6
    said = " ".join("".join(capsys.readouterr()).split())
    assert "used up" in said and "grid over x as a choice" in said


def test_hyperopt_keeps_types_lists_nesting_and_computed_values(run):
    space = {
        "epochs": tune.qrandint(10, 100),
        "net": {"layers": tune.choice([[64, 64], [32]]), "x": tune.uniform(0, 1)},
        "steps": tune.sample_from(lambda spec: spec.config.epochs * 3),
    }
    start = {"epochs": 11, "net": {"layers": [32], "x": 0.5}}
    searcher = HyperOptSearch(points_to_evaluate=[start], n_initial_points=3)
    analysis = run(
        lambda config: {"loss": config["net"]["x"]}, config=space, search_alg=searcher, num_samples=8
    )
    assert configs(analysis)[0] == start | {"steps": 33} and len(analysis.trials) == 8
    for config in [*configs(analysis), analysis.best_config]:
        assert type(config["epochs"]) is int and config["steps"] == 3 * config["epochs"]
        assert config["net"]["layers"] in ([64, 64], [32])


def test_libraries_own_spaces_are_journalled_and_resumed(run):
    from hyperopt import hp

    def suggest(trial):
        trial.suggest_float("x", 0, 1)
        return {"y": 0.2}

    for name, make in {
        "hyperopt": lambda: HyperOptSearch({"x": hp.uniform("x", 0, 1), "y": hp.choice("y", [0, 1])}),
        "optuna": lambda: OptunaSearch(suggest),
    }.items():
        run(config={}, name=name, search_alg=make(), num_samples=3)
        analysis = run(config={}, name=name, search_alg=make(), num_samples=6, resume=True)
        assert len({config["x"] for config in configs(analysis)}) == 6


def with_own_space(name, upper):
    """A searcher that brings x, from 0 to `upper`, and y."""
    if name == "hyperopt":
        from hyperopt import hp

        return HyperOptSearch({"x": hp.uniform("x", 0, upper), "y": hp.uniform("y", 0, 1)})
    if name == "nevergrad":
        from nevergrad import p

        return NevergradSearch(space=p.Dict(x=p.Scalar(lower=0, upper=upper), y=p.Scalar(lower=0, upper=1)))
    if name == "optuna":
        from optuna.distributions import FloatDistribution

        return OptunaSearch({"x": FloatDistribution(0, upper), "y": FloatDistribution(0, 1)})
    if name == "function":

        def suggest(trial):
            trial.suggest_float("x", 0, upper)
            if trial.suggest_float("y", 0, 1) > 0.5:
                trial.suggest_int("sometimes", 0, 9)

        return OptunaSearch(suggest)
    if name == "bohb":
        return ConcurrencyLimiter(TuneBOHB({"x": tune.uniform(0, upper), "y": tune.uniform(0, 1)}), 2)
    bounds = {"x": (0.0, upper), "y": (0.0, 1.0)}
    return SkOptSearch(space=bounds) if name == "skopt" else BayesOptSearch(bounds)


def journalled_space(analysis):
    events = [event for event, _ in read_events(analysis.experiment_path) if isinstance(event, RunStarted)]
    return events[-1].space


@pytest.mark.parametrize("name", ["hyperopt", "nevergrad", "optuna", "function", "bohb", "skopt", "bayesopt"])
def test_a_searcher_s_own_ranges_are_the_experiment_s(run, name, capsys):
    options = {"config": {"epochs": 3}, "resume": True}
    run(search_alg=with_own_space(name, 1.0), num_samples=3, **options)
    space = journalled_space(run(search_alg=with_own_space(name, 1.0), num_samples=3, **options))
    assert space.keys() == {"epochs", "x", "y"} and (space["x"].lower, space["x"].upper) == (0, 1)
    assert "Changed" not in "".join(capsys.readouterr())
    run(search_alg=with_own_space(name, 2.0), num_samples=4, **options)
    said = "".join(capsys.readouterr())
    assert "config/x: uniform(0" in said and "config/y" not in said and "search_alg" not in said


def test_expressions_are_journalled_and_have_an_importance(run, capsys):
    from hyperopt import hp

    def search(samples, spread=1):
        space = {
            "x": hp.lognormal("x", 0, spread),
            "y": 10 ** -hp.uniform("y", 2, 5),
            "solver": hp.pchoice("solver", [(0.5, {"decay": hp.lognormal("decay", 0, 1)}), (0.5, None)]),
        }
        return run(config={}, search_alg=HyperOptSearch(space), num_samples=samples, resume=True)

    search(30)
    analysis = tune.ExperimentAnalysis(search(30).experiment_path)
    assert "Changed" not in "".join(capsys.readouterr())
    assert repr(journalled_space(analysis)["y"]) == "loguniform(1e-05, 0.01)"
    assert analysis.importance().index[0] == "x"
    assert configs(search(31, spread=2))[:30] == configs(analysis)
    assert "config/x: sample_from(an expression, mostly 0.193 to 5.18) ->" in "".join(capsys.readouterr())


@pytest.mark.parametrize("kind", [BasicVariantGenerator, TPESearch])
def test_given_points_may_be_flat_partial_and_conditional(run, kind, capsys):
    solvers = [{"kind": "adam"}, {"kind": "sgd", "momentum": tune.uniform(0, 1)}]
    space = SQUARE | {"net": {"width": tune.randint(1, 9)}, "solver": tune.choice(solvers)}
    points = [{"net/width": 4, "solver": {"kind": "sgd"}}, {"solver/momentum": 0.5}, {"x": 0.5}]
    first, second = configs(
        run(config=space, search_alg=kind(points_to_evaluate=iter(points)), num_samples=2)
    )
    assert first["net"] == {"width": 4} and first["solver"].keys() == {"kind", "momentum"}
    assert second["solver"] == {"kind": "sgd", "momentum": 0.5}
    assert "points_to_evaluate has 3 configs" in "".join(capsys.readouterr())
    with pytest.raises(ConfigError, match=r"'net/widht'.*Did you mean 'width'"):
        run(config=space, search_alg=kind(points_to_evaluate=[{"net": {"widht": 4}}]))


def test_a_given_point_outside_the_space_runs_and_the_run_says_so(run, capsys):
    assert configs(run(search_alg=TPESearch(points_to_evaluate=[{"x": 5}])))[0]["x"] == 5
    assert "outside the range of x" in "".join(capsys.readouterr())


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, np.int64])
def test_random_search_takes_numpy_s_seeds_and_generators(run, make):
    first, same, other = (
        configs(run(search_alg=BasicVariantGenerator(random_state=make(seed)), seed=index))
        for index, seed in enumerate([1, 1, 2])
    )
    assert first == same != other


def test_a_slow_fit_does_not_hold_up_reports(run):
    """The second suggestion waits for the first trial's reports, so they must not wait for it."""
    fitting, reported = threading.Event(), threading.Event()

    class Slow(AutoSearch):
        def propose(self, number):
            if number == 1:
                fitting.set()
                assert reported.wait(60)
            return super().propose(number)

    class Watch(tune.Callback):
        during_the_fit = 0

        def on_trial_result(self, iteration, trials, trial, result, **info):
            Watch.during_the_fit += fitting.is_set()
            if Watch.during_the_fit == 5:
                reported.set()

    def reports(config):
        while True:
            tune.report({"loss": bowl(config)})

    analysis = run(
        reports,
        search_alg=Slow(),
        num_samples=2,
        callbacks=[Watch()],
        stop=lambda trial_id, result: reported.is_set(),
        executor=tune.executors.LocalExecutor(cpus=2),
    )
    assert [trial.status for trial in analysis.trials] == ["TERMINATED"] * 2


@pytest.mark.parametrize(
    ("searcher", "scheduler"),
    [
        (AutoSearch(), ASHAScheduler(max_t=9, reduction_factor=3)),
        (AutoSearch(), ASHAScheduler(max_t=9, reduction_factor=3, promote=True)),
        (TuneBOHB(bohb_config={"random_fraction": 0.1}), HyperBandForBOHB(max_t=9)),
    ],
    ids=["stopping", "promoting", "bohb"],
)
def test_it_learns_beside_a_scheduler_on_several_workers(run, searcher, scheduler):
    options = {"search_alg": ConcurrencyLimiter(searcher, 3), "scheduler": scheduler, "num_samples": 60}
    analysis = run(SimulatedTrainable(curve), executor=SimulatedExecutor(8), **options)
    check_invariants(analysis.experiment_path, has_files=False)
    running, most = set(), 0
    for event, _ in read_events(analysis.experiment_path):
        if isinstance(event, TrialStarted):
            running.add(event.trial_id)
        elif isinstance(event, TrialPaused | TrialEnded):
            running.discard(event.trial_id)
        most = max(most, len(running))
    assert most == 3 and len(analysis.trials) == 60
    assert statistics.median(map(bowl, configs(analysis)[30:])) < 0.1


def test_several_objectives_and_constraints_reach_the_searcher(run):
    def both(config):
        return {"loss": bowl(config), "size": config["x"]}

    options = {"metric": ["loss", "size"], "mode": ["min", "min"], "constraints": ["size <= 0.4"]}
    runs = [run(both, search_alg="auto", num_samples=25, seed=s, name=f"run{s}", **options) for s in range(3)]
    late = [config for analysis in runs for config in configs(analysis)[12:]]
    assert sum(config["x"] <= 0.41 and abs(config["y"] - 0.2) < 0.1 for config in late) > 8 * len(runs)
    with pytest.raises(ConfigError, match="single objective"):
        run(both, search_alg="hyperopt", **options)


def loss_and_gain(config):
    return {"loss": bowl(config), "gain": config["x"]}


@pytest.mark.parametrize("name", ["auto", "gp", "tpe", "optuna"])
def test_several_objectives_may_be_given_to_the_searcher_alone(run, name):
    searcher = {"type": name, "metric": ["loss", "gain"], "mode": ("min", "max")}
    on_run = run(loss_and_gain, search_alg=name, metric=["loss", "gain"], mode=["min", "max"], num_samples=12)
    on_searcher = run(loss_and_gain, search_alg=searcher, metric=None, mode=None, num_samples=12)
    assert configs(on_searcher) == configs(on_run)
    assert on_searcher.get_best_config("gain", "max")["x"] == max(config["x"] for config in configs(on_run))


@pytest.mark.parametrize("kind", [TuneBOHB, HyperOptSearch, NevergradSearch, SkOptSearch, BayesOptSearch])
def test_what_follows_one_objective_refuses_lists(kind):
    assert kind(metric=["loss"], mode=["min"]).metric == "loss"
    with pytest.raises(ConfigError, match=f"{kind.__name__} takes a single metric and mode"):
        kind(metric=["loss", "gain"], mode=["min", "max"])


def test_a_searcher_s_objectives_must_agree_with_each_other_and_with_the_run_s(run):
    with pytest.raises(ConfigError, match="one mode for each"):
        OptunaSearch(metric=["loss", "gain"], mode="min")
    limited = ConcurrencyLimiter(OptunaSearch(metric=["gain", "loss"], mode=["max", "max"]), 2)
    with pytest.raises(ConfigError, match="the run has 'min' for 'loss'"):
        run(loss_and_gain, search_alg=limited)
    with pytest.raises(ConfigError, match="the run has 'max' for 'gain'"):
        run(search_alg=TPESearch(metric="gain", mode="min"), metric=["loss", "gain"], mode=["min", "max"])


class Listener(Searcher):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.heard = []

    def suggest(self, trial_id):
        return {"x": int(trial_id[-1]), "y": 0}

    def on_trial_complete(self, trial_id, result=None, error=False):
        self.heard.append((trial_id, result))


def test_a_ray_style_searcher_hears_a_config_once_with_the_mean_of_its_seeds(run, capsys):
    def noisy(config):
        return {"val": {"loss": int(tune.get_context().trial_id[-1])}}

    options = {"metric": "val/loss", "seeds_per_config": 2, "resume": True}
    run(noisy, search_alg=Listener(), num_samples=1, **options)
    run(noisy, search_alg=(searcher := Listener()), num_samples=2, **options)
    heard = [(trial_id, result["val/loss"], result["config/x"]) for trial_id, result in searcher.heard]
    assert heard == [("trial_00000", 0.5, 0), ("trial_00002", 2.5, 2)]
    assert "cannot be restored" not in "".join(capsys.readouterr())


def test_a_ray_style_searcher_takes_several_objectives(run):
    def risky(config):
        return {"loss": 1, "gain": config["x"] or math.nan}

    several = {"metric": ["loss", "gain"], "mode": ["min", "max"]}
    for searcher, options in [(Listener(**several), {"metric": None, "mode": None}), (Listener(), several)]:
        run(risky, search_alg=searcher, num_samples=2, **options)
        assert (searcher.metric, searcher.mode) == tuple(several.values())
        assert [result and result["gain"] for _, result in searcher.heard] == [None, 1]


@pytest.mark.parametrize("bad", [-math.inf, math.inf, math.nan])
def test_a_ray_style_searcher_hears_of_a_diverged_seed_as_an_error(run, bad):
    def risky(config):
        return {"loss": bad if tune.get_context().trial_id == "trial_00001" else 1.0}

    run(risky, search_alg=(searcher := Listener()), num_samples=2, seeds_per_config=2)
    assert [result and result["loss"] for _, result in searcher.heard] == [None, 1.0]


class Bisection(Searcher):
    """Written as for Ray Tune."""

    def __init__(self):
        super().__init__(metric="slope", mode="min")
        self.low, self.high, self.waiting = 0.0, 1.0, False

    def suggest(self, trial_id):
        if self.high - self.low < 0.01:
            return Searcher.FINISHED
        if self.waiting:
            return None
        self.waiting = True
        return {"x": (self.low + self.high) / 2}

    def on_trial_complete(self, trial_id, result=None, error=False):
        self.waiting = False
        setattr(self, "high" if result["slope"] > 0 else "low", result["config"]["x"])


def test_a_ray_style_searcher_waits_resumes_and_finishes(run):
    def sloped(config):
        return {"slope": config["x"] - 0.9, "loss": bowl(config)}

    options = {"config": {"y": 0.2}, "resume": True}
    run(sloped, search_alg=Bisection(), num_samples=3, **options)
    found = [
        config["x"] for config in configs(run(sloped, search_alg=Bisection(), num_samples=50, **options))
    ]
    assert found == [0.5, 0.75, 0.875, 0.9375, 0.90625, 0.890625, 0.8984375]


@pytest.mark.parametrize(("lowest", "words"), [(1, "1 earlier config lies"), (2, "2 earlier configs lie")])
def test_the_notice_counts_the_configs_outside_the_space(run_here, capsys, lowest, words):
    options = {"metric": "loss", "mode": "min", "executor": "inline", "search_alg": "auto", "resume": True}
    for first in (0, lowest):
        run_here(lambda config: config["x"], config={"x": tune.randint(first, 3)}, num_samples=3, **options)
    assert f"{words} outside the search space" in capsys.readouterr().err


class Copying(tune.search.Searcher):
    """Suggests the last config that it has heard of from elsewhere."""

    x = 0.0

    def suggest(self, trial_id):
        return {"x": self.x}

    def add_evaluated_point(self, parameters, value, **kwargs):
        self.x = parameters["x"]


def test_a_users_searcher_hears_of_an_added_result_however_many_seeds_a_config_has(tmp_path):
    search = {"config": {"x": tune.uniform(0, 1)}, "metric": "loss", "mode": "min", "loggers": []}
    experiment = tune.open_experiment(tmp_path / "added", search_alg=Copying(), seeds_per_config=3, **search)
    experiment.add({"x": 0.25}, 1.0)
    experiment.add({"x": 0.25}, 2.0)
    assert experiment.ask().config == {"x": 0.25}


def test_a_users_searcher_hears_of_a_config_again_when_one_of_its_seeds_is_corrected(tmp_path):
    class Echoing(Copying):
        def add_evaluated_point(self, parameters, value, **kwargs):
            self.x = value

    search = {"config": {"x": tune.uniform(0, 1)}, "metric": "loss", "mode": "min", "loggers": []}
    experiment = tune.open_experiment(tmp_path / "told", search_alg=Echoing(), seeds_per_config=2, **search)
    for loss in (0.25, 0.5):
        experiment.tell(trial := experiment.ask(), loss)
    experiment.tell(trial, 0.75, correct=True)
    assert experiment.ask().config == {"x": 0.5}


def test_a_users_searcher_gets_no_mean_with_a_seed_that_was_cut_short_and_has_gone_on():
    heard = []

    class Listening(Copying):
        def add_evaluated_point(self, parameters, value, **kwargs):
            heard.append(value)

    searcher = Listening()
    searcher.setup(RunContext(space=Space({"x": tune.uniform(0, 1)}), objectives=(Objective("loss", "min"),)))
    searcher.observe(ev.RunStarted(0, 0, [], {}, {"seeds_per_config": 2}, None, 2), None)
    searcher.caught_up()
    state = ExperimentState()
    names = ["trial_00000", "trial_00001"]
    for seed, name in enumerate(names):
        state.apply(ev.TrialCreated(0, name, {"x": 0.5}, seed, 0, {}, seed))
    for index, (loss, reason) in enumerate(
        [(9, tune.StopReason.TIME_BUDGET), (1, tune.StopReason.COMPLETED)]
    ):
        for name in names:
            state.apply(ev.Reported(0, name, 1, index, {"loss": loss}, 1))
            searcher.observe(ended := ev.TrialEnded(0, name, reason), state.apply(ended))
    assert heard == [9, 1]
