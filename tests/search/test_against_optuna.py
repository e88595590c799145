"""OptunaSearch against Optuna used alone."""

import importlib.util
import inspect
import math
import os
import statistics
import traceback

import cloudpickle
import optuna
import pytest
from optuna import samplers
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

import tune
from tune.core import events as ev
from tune.core.errors import ConfigError
from tune.core.trial import Status
from tune.search import NoSuggestion, OptunaSearch
from tune.testing import SearchDriver

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

EVERY_KIND = {
    "x": FloatDistribution(0, 1),
    "rate": FloatDistribution(1e-4, 1, log=True),
    "drop": FloatDistribution(0, 0.5, step=0.1),
    "offset": FloatDistribution(0.05, 0.95, step=0.3),
    "n": IntDistribution(-2, 9),
    "units": IntDistribution(1, 512, log=True),
    "odd": IntDistribution(1, 11, step=2),
    "act": CategoricalDistribution(["a", None, 3]),
    "one": IntDistribution(4, 4),
}
FINITE = {"x": FloatDistribution(0, 1, step=0.25), "n": IntDistribution(1, 3)}
GRID = {"x": [0.25, 0.5, 0.75], "n": [1, 3]}
SETTINGS = {
    "CmaEsSampler": {"popsize": 4, "warn_independent_sampling": False},
    "GPSampler": {"n_startup_trials": 12},
    "GridSampler": {"search_space": GRID},
    "NSGAIISampler": {"population_size": 4},
    "NSGAIIISampler": {"population_size": 4},
    "TPESampler": {"n_startup_trials": 4},
}
EXTRAS = {"CmaEsSampler": "cmaes", "GPSampler": "torch"}
SHIPPED = [
    name
    for name, kind in vars(samplers).items()
    if inspect.isclass(kind) and issubclass(kind, samplers.BaseSampler) and not inspect.isabstract(kind)
]


@pytest.fixture(autouse=True)
def quiet():
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    yield
    optuna.logging.set_verbosity(verbosity)


def loss(config):
    return (config["x"] - 0.3) ** 2 + abs(config["n"] - 2) / 10


def sampler_of(name):
    if name == "PartialFixedSampler":
        return samplers.PartialFixedSampler({"n": 3}, sampler_of("NSGAIISampler"))
    return getattr(samplers, name)(seed=3, **SETTINGS.get(name, {}))


def as_function(distributions):
    def suggest(trial):
        for name, item in distributions.items():
            if isinstance(item, CategoricalDistribution):
                trial.suggest_categorical(name, item.choices)
            else:
                method = trial.suggest_int if isinstance(item, IntDistribution) else trial.suggest_float
                method(name, item.low, item.high, step=item.step, log=item.log)

    return suggest


def alone(sampler, suggest, count):
    study = optuna.create_study(sampler=sampler)
    study.optimize(lambda trial: suggest(trial) or loss(trial.params), n_trials=count)
    return [trial.params for trial in study.trials]


def in_parts(searcher, counts, space=None):
    driver = None
    for count in counts:
        driver = SearchDriver(searcher, space or {}, resume=driver)
        driver.run(count, loss)
    return driver


def assert_same(configs, expected):
    assert configs == [pytest.approx(config, abs=1e-9) for config in expected]


@pytest.mark.parametrize("form", [dict, as_function])
@pytest.mark.parametrize("name", SHIPPED)
def test_every_sampler_gives_its_own_trials_across_a_resume_and_ends_as_it_does(name, form):
    if name in EXTRAS and importlib.util.find_spec(EXTRAS[name]) is None:
        with pytest.raises(ImportError, match=f"{name} needs .* pip install {EXTRAS[name]}$"):
            OptunaSearch(sampler=sampler_of(name))
        return
    ends = name in ("GridSampler", "BruteForceSampler")
    space = FINITE if ends else EVERY_KIND
    expected = alone(sampler_of(name), as_function(space), 16)
    searcher = cloudpickle.loads(cloudpickle.dumps(OptunaSearch(form(space), sampler=sampler_of(name))))
    driver = in_parts(searcher, [5, 11])
    # The genetic ones copy a parent now and then. Optuna trains it again, and the adapter does not.
    same = next((index for index, params in enumerate(expected) if params in expected[:index]), 16)
    assert same > 8
    assert_same(driver.configs[:same], expected[:same])
    assert driver.configs == in_parts(searcher, [16]).configs
    assert len(driver.configs) == len(expected) and (driver.ask() is NoSuggestion.EXHAUSTED) == ends


def test_the_seed_is_the_default_sampler_s():
    expected = alone(samplers.TPESampler(seed=7), as_function(EVERY_KIND), 14)
    assert_same(in_parts(OptunaSearch(EVERY_KIND, seed=7), [11, 3]).configs, expected)


def test_tune_s_ranges_are_searched_as_optuna_s_own():
    space = {"x": tune.loguniform(0.01, 1), "n": tune.randint(1, 9), "act": tune.choice(["a", "b"])}
    own = {"x": FloatDistribution(0.01, 1, True), "n": IntDistribution(1, 8)}
    own["act"] = CategoricalDistribution(["a", "b"])
    expected = alone(samplers.TPESampler(seed=7), as_function(own), 14)
    assert_same(in_parts(OptunaSearch(seed=7), [14], space).configs, expected)


def test_brute_force_covers_a_conditional_function_and_ends():
    def suggest(trial):
        trial.suggest_float("x", 0, trial.suggest_int("n", 1, 3), step=1.0)

    expected = alone(samplers.BruteForceSampler(seed=0), suggest, 50)
    driver = in_parts(OptunaSearch(suggest, sampler=samplers.BruteForceSampler()), [4, 50])
    assert sorted(map(str, driver.configs)) == sorted(map(str, expected)) and len(expected) == 9


@pytest.mark.parametrize("stored", [False, True])
def test_a_grid_is_run_once_on_several_workers_and_after_an_edit(stored):
    storage = optuna.storages.InMemoryStorage() if stored else None
    space = {"x": tune.uniform(0, 1), "n": tune.randint(0, 9)}

    def everything(grid, resume=None):
        searcher = OptunaSearch(sampler=samplers.GridSampler(grid), storage=storage)
        driver, running = SearchDriver(searcher, space, resume=resume), []
        while (trial := driver.ask()) is not NoSuggestion.EXHAUSTED:
            running.append(trial)
            if len(running) == 4:
                driver.finish(running.pop(0), 1.0)
        for trial in running:
            driver.finish(trial, 1.0)
        found = sorted((config["x"], config["n"]) for config in driver.configs)
        assert found == [(x, n) for x in grid["x"] for n in grid["n"]]
        assert "GridSampler has tried all of its configs" in driver.notices[-1]
        return driver

    everything(GRID | {"n": [0, 1, 3]}, everything(GRID, everything(GRID)))


def test_a_fixed_value_holds_when_the_sampler_repeats_itself():
    for space in (FINITE, as_function(FINITE)):
        sampler = samplers.PartialFixedSampler({"n": 3}, samplers.TPESampler(seed=0))
        driver = in_parts(OptunaSearch(space, sampler=sampler), [15])
        assert sorted((config["n"], config["x"]) for config in driver.configs) == [
            (3, x / 4) for x in range(5)
        ]


def test_a_grid_value_outside_its_range_is_not_clipped():
    searcher = OptunaSearch(sampler=samplers.GridSampler({"x": [7.0]}))
    with pytest.warns(UserWarning), pytest.raises(ConfigError, match=r"7.0 for 'x'.*Widen the range"):
        SearchDriver(searcher, {"x": tune.uniform(0, 1)}).ask()


def test_a_range_that_a_sampler_cannot_search_is_named():
    for sampler in (samplers.BruteForceSampler(), samplers.GridSampler({"y": [1]})):
        with pytest.raises(ConfigError, match=r"cannot search 'x', which is uniform\(0, 1\)"):
            SearchDriver(OptunaSearch(sampler=sampler), {"x": tune.uniform(0, 1)}).ask()


def test_an_unseeded_genetic_sampler_keeps_its_population_across_a_resume():
    space = {"x": tune.uniform(0, 1), "n": tune.uniform(0, 9), "y": tune.uniform(0, 1)}
    sampler = samplers.NSGAIISampler(population_size=8)
    configs = in_parts(OptunaSearch(sampler=sampler), [24, 8], space).configs
    known = {value for config in configs[:24] for value in config.values()}
    # Children inherit values, and a first generation has none to inherit.
    assert statistics.mean(bool(known & set(config.values())) for config in configs[24:]) > 0.5


def test_a_storage_learns_how_a_trial_ended_after_a_kill_or_a_retry():
    storage, space = optuna.storages.InMemoryStorage(), {"x": tune.uniform(0, 1)}
    first = SearchDriver(OptunaSearch(storage=storage), space)
    first.finish(failed := first.ask(), None)
    killed = first.ask()
    second = SearchDriver(OptunaSearch(storage=storage), space, resume=first)
    second.emit(ev.TrialReopened(0.0, failed.trial_id, Status.PENDING))
    second.emit(ev.TrialStarted(0.0, failed.trial_id, attempt=2))
    second.finish(failed, 0.25)
    second.finish(killed, 0.5)
    second.emit(ev.RunEnded(0.0, "finished"))
    trials = optuna.load_study(study_name="optuna", storage=storage).trials
    assert [trial.value for trial in trials] == [math.inf, 0.5, 0.25]


@pytest.mark.parametrize(
    "url",
    [
        "nosuch://ann:hunter2@/db",
        "sqlite://ann:hunter2@/db",
        "ann:hunter2@/db",
        "nosuch:///db?password=hunter2",
    ],
)
def test_an_error_never_shows_a_storage_s_password(url):
    with pytest.raises(ConfigError, match="cannot open its storage") as raised:
        SearchDriver(OptunaSearch(storage=url), {"x": tune.uniform(0, 1)})
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def train(config):
    return {"loss": config["x"]}


def test_a_storage_s_url_is_neither_journalled_nor_shown_nor_readable_by_others(tmp_path, capfd):
    # SQLite takes no password, so the secret is in the URL's query.
    secret = str(10 * math.pi)
    url = f"sqlite:///{tmp_path}/study.db?timeout={secret}"
    options = {"config": {"x": tune.uniform(0, 1)}, "metric": "loss", "mode": "min", "resume": True}
    options |= {"name": "run", "storage_path": tmp_path / "runs"}
    tune.run(train, search_alg="random", executor="inline", **options)
    analysis = tune.run(train, search_alg={"type": "optuna", "storage": url}, num_samples=2, **options)
    assert len(analysis.trials) == 2 and secret not in "".join(capfd.readouterr())
    files = [path for path in (tmp_path / "runs").rglob("*") if path.is_file()]
    holders = [path for path in files if secret.encode() in path.read_bytes()]
    # A restore without the script needs it.
    assert [path.name for path in holders] == ["options.pkl"] and not os.stat(holders[0]).st_mode & 0o077


def test_a_function_s_space_may_be_narrowed_to_leave_out_values_that_it_would_fail_on():
    def wide(trial):
        trial.suggest_int("n", 0, 9)

    def narrow(trial):
        return {"share": 1 / trial.suggest_int("n", 1, 3)}

    first = SearchDriver(OptunaSearch(wide), {})
    for n in (0, 2, 7):
        first.finish(first.start({"n": n}), n)
    resumed = SearchDriver(OptunaSearch(narrow), {}, resume=first)
    assert sorted(config["n"] for config in resumed.run(5, lambda config: config["n"])) == [1, 3]
    assert sorted(trial.params["n"] for trial in resumed.searcher._study.trials if trial.values) == [1, 2, 3]
