import math
import statistics
import subprocess
import sys

import numpy as np
import pytest

import tune
from tune import search
from tune.core import events as ev
from tune.core.errors import ConfigError
from tune.core.ranking import Objective, parse_constraint
from tune.core.trial import Status
from tune.search import AutoSearch, ConcurrencyLimiter, GPSearch, NoSuggestion, TPESearch, TuneBOHB
from tune.search._evidence import evidence_of
from tune.testing.searchers import SearchDriver

LINE = {"x": tune.uniform(0, 1)}
SQUARE = {"x": tune.uniform(0, 1), "y": tune.uniform(0, 1)}
TWO = (Objective("error", "min"), Objective("speed", "max"))


def bowl(config):
    return (config["x"] - 0.9) ** 2 + (config["y"] - 0.2) ** 2


def evidence(driver):
    driver.searcher._data.refresh()
    return evidence_of(driver.searcher._data)


def run_with(driver, count, metrics):
    for _ in range(count):
        trial = driver.ask()
        driver.report(trial, **metrics(trial.config))
        driver.end(trial)
    return driver.configs


def test_importing_the_package_loads_no_heavy_library():
    code = "import sys, tune.search; print({'numpy', 'scipy', 'optuna', 'skopt'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
    assert all(hasattr(search, name) for name in search.__all__)


@pytest.mark.parametrize(("searcher", "trials", "loss"), [(GPSearch, 25, 1e-4), (TPESearch, 80, 1e-3)])
def test_it_closes_in_on_an_optimum(searcher, trials, loss):
    assert min(map(bowl, SearchDriver(searcher(), SQUARE).run(trials, bowl))) < loss


@pytest.mark.parametrize("searcher", [AutoSearch, TPESearch])
def test_it_finds_the_best_branch_and_tunes_within_it(searcher):
    space = {"model": tune.choice([{"kind": kind, kind: tune.uniform(0, 1)} for kind in "abc"]), **LINE}

    def loss(config):
        kind = config["model"]["kind"]
        return 0.5 * (kind != "b") + (config["model"][kind] - 0.7) ** 2 + (config["x"] - 0.3) ** 2

    assert min(map(loss, SearchDriver(searcher(), space).run(60, loss))) < 0.005


def test_a_choice_of_numbers_is_searched_in_their_order():
    sizes = np.random.default_rng(0).permutation(200).tolist()
    configs = SearchDriver(GPSearch(), {"size": tune.choice(sizes)}).run(15, lambda c: (c["size"] - 37) ** 2)
    assert {"size": 37} in configs


def test_huge_ranges_and_losses_do_no_harm():
    space = {
        "seed": tune.randint(0, 2**62),
        "id": tune.choice(range(10**9)),
        "q": tune.qrandn(0, 1, 0.5),
        **LINE,
    }
    for searcher in (GPSearch(), TPESearch(n_initial_points=3)):
        losses = iter([1e308, -1e308, -math.inf, 1e90, 0, 1e-300, 5e-324] * 2)
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            assert len(SearchDriver(searcher, space).run(14, lambda _, losses=losses: next(losses))) == 14


def test_auto_goes_on_improving_with_more_results_than_its_process_holds():
    driver = SearchDriver(AutoSearch(), SQUARE)
    driver.run_random(1000, bowl)
    before = min(map(bowl, driver.configs))
    assert min(map(bowl, driver.run(24, bowl))) < before / 5


@pytest.mark.parametrize(("parameters", "fits"), [(2, 4), (40, 1)])
def test_in_a_long_run_auto_fits_its_process_less_often_in_a_wide_space(parameters, fits, monkeypatch):
    calls, choose = [], GPSearch._choose_row
    monkeypatch.setattr(GPSearch, "_choose_row", lambda *given: calls.append(given) or choose(*given))
    driver = SearchDriver(AutoSearch(), {f"x{index}": tune.uniform(0, 1) for index in range(parameters)})
    driver.run_random(210, lambda config: config["x0"])
    driver.run(8, lambda config: config["x0"])
    assert len(calls) == fits


def test_an_optimum_in_a_corner_is_reached():
    configs = SearchDriver(AutoSearch(), SQUARE).run(20, lambda config: config["x"] - config["y"])
    assert min(config["x"] - config["y"] for config in configs) < -0.999


def test_the_end_of_a_log_range_is_tried_as_it_was_written():
    space = {"up": tune.loguniform(3e-4, 0.03), "down": tune.loguniform(0.007, 1)}
    configs = SearchDriver(AutoSearch(), space).run(12, lambda c: math.log(c["down"] / c["up"]))
    assert {"up": 0.03, "down": 0.007} in configs


def test_a_bad_last_step_counts_half_and_an_early_best_not_at_all():
    driver = SearchDriver(GPSearch(), LINE)
    trial = driver.start({"x": 0.5})
    for loss in [0.0, 5.0, 5.0, 5.0, 5.0, 5.0, 2.0, 4.0]:
        driver.report(trial, loss=loss)
    driver.end(trial)
    assert evidence(driver).losses.tolist() == [[3.0]]


def test_tpe_reruns_no_config_in_500_trials_over_choices():
    space = {name: tune.choice(list("abcdefgh")) for name in "xyz"}
    configs = SearchDriver(TPESearch(), space).run(500, lambda config: sum(map(ord, config.values())))
    assert len({tuple(config.values()) for config in configs}) == 500


def test_options_that_overlap_count_once():
    space = {"n": tune.choice([1, 1, tune.randint(0, 3)])}
    assert sorted(config["n"] for config in SearchDriver(AutoSearch(), space).run(9, lambda c: c["n"])) == [
        0,
        1,
        2,
    ]


def test_a_random_function_keeps_a_finite_space_going_and_a_fixed_one_does_not():
    def count(function):
        space = {"a": tune.choice([1, 2]), "b": tune.sample_from(function)}
        return len(SearchDriver(AutoSearch(), space).run(8, lambda config: config["a"]))

    assert count(lambda: np.random.random()) == 8
    assert count(lambda spec: spec.config.a) == 2


def test_replicates_are_seen_as_their_mean_and_confirmations_not_at_all():
    driver = SearchDriver(GPSearch(), LINE)
    for replicate, loss in enumerate([1.0, 5.0, 3.0]):
        driver.finish(driver.start({"x": 0.5}, config_id=0, replicate=replicate), loss)
    driver.finish(driver.start({"x": 0.5}, config_id=0, replicate=3, role="confirmation"), 100.0)
    assert evidence(driver).losses.tolist() == [[3.0]]


def test_superseded_results_are_forgotten():
    driver = SearchDriver(GPSearch(), LINE)
    trial = driver.start({"x": 0.5})
    driver.report(trial, loss=1.0)
    driver.emit(ev.TrialInterrupted(0.0, trial.trial_id, "failure"))
    driver.emit(ev.TrialRewound(0.0, trial.trial_id, kept=0))
    driver.end(trial, "time_budget")
    assert len(evidence(driver).rows) == 0


def test_a_reopened_trial_is_pending_again_and_then_has_its_new_score():
    driver = SearchDriver(GPSearch(), LINE)
    driver.finish(trial := driver.start({"x": 0.5}), None)
    assert evidence(driver).losses.tolist() == [[math.inf]]
    driver.emit(ev.TrialReopened(0.0, trial.trial_id, Status.PENDING))
    assert (len(evidence(driver).rows), len(evidence(driver).pending)) == (0, 1)
    driver.finish(trial, 2.0)
    assert evidence(driver).losses.tolist() == [[2.0]]


def test_a_clone_s_score_is_not_credited_to_the_config_it_began_with():
    driver = SearchDriver(GPSearch(), LINE)
    trial = driver.start({"x": 0.5})
    driver.report(trial, loss=9.0)
    driver.emit(ev.TrialPaused(0.0, trial.trial_id))
    driver.emit(ev.TrialCloned(0.0, trial.trial_id, "donor", "a", 1, "b", 1, 1.0, {"loss": 1.0}, {"x": 0.1}))
    driver.finish(trial, 0.5)
    assert evidence(driver).losses.tolist() == [[9.0]]


def test_a_last_result_without_the_metric_does_not_lose_the_score():
    driver = SearchDriver(GPSearch(), LINE)
    driver.report(trial := driver.start({"x": 0.5}), loss=2.0)
    driver.report(trial, note="saved")
    driver.end(trial)
    assert evidence(driver).losses.tolist() == [[2.0]]


@pytest.mark.parametrize(
    "searcher", [AutoSearch(), TuneBOHB(bohb_config={"random_fraction": 0})], ids=["auto", "bohb"]
)
def test_it_learns_from_paused_trials_before_any_has_finished(searcher):
    driver = SearchDriver(searcher, SQUARE, limits={"training_iteration": 27})
    for _ in range(40):
        driver.report(trial := driver.ask(), loss=bowl(trial.config))
        driver.emit(ev.TrialPaused(0.0, trial.trial_id))
    assert statistics.median(map(bowl, driver.configs[-10:])) < 0.08


def test_bohb_believes_the_largest_budget_that_has_enough_results():
    driver = SearchDriver(TuneBOHB(bohb_config={"random_fraction": 0}), LINE)
    for x in np.linspace(0, 1, 20).tolist():
        driver.report(trial := driver.start({"x": x}), loss=x)
        driver.finish(trial, 1 - x)
    assert all(driver.ask().config["x"] > 0.6 for _ in range(3))


@pytest.mark.parametrize("searcher", [AutoSearch, TPESearch])
def test_several_objectives_spread_trials_along_the_front(searcher):
    def metrics(config):
        miss = 4 * (config["y"] - 0.8) ** 2
        return {"error": config["x"] + miss, "speed": math.sqrt(config["x"]) - miss}

    late = run_with(SearchDriver(searcher(), SQUARE, objectives=TWO), 60, metrics)[20:]
    on_front = [config["x"] for config in late if abs(config["y"] - 0.8) < 0.12]
    assert len(on_front) > 24 and min(on_front) < 0.2 and max(on_front) > 0.6


@pytest.mark.parametrize("searcher", [AutoSearch, TPESearch])
@pytest.mark.parametrize("constraint", ["size <= 10", "room > -10"])
def test_constraints_steer_the_search(searcher, constraint):
    def metrics(config):
        return {"loss": bowl(config), "size": 100 * config["x"], "room": -100 * config["x"]}

    driver = SearchDriver(searcher(), SQUARE, constraints=(parse_constraint(constraint),))
    late = run_with(driver, 50, metrics)[20:]
    assert statistics.median(config["x"] for config in late) < 0.15
    assert min(bowl(config) for config in late if config["x"] < 0.1) < 0.68  # The best possible is 0.64.


def test_most_late_trials_meet_a_constraint_that_binds():
    def metrics(config):
        return {"loss": bowl(config), "size": 40 * config["x"] ** 2}

    driver = SearchDriver(AutoSearch(), SQUARE, constraints=(parse_constraint("size <= 10"),))
    late = run_with(driver, 40, metrics)[15:]
    assert sum(config["x"] <= 0.5 for config in late) > 0.7 * len(late)
    assert min(bowl(config) for config in late if config["x"] <= 0.5) < 0.162  # The best possible is 0.16.


def test_a_constraint_that_is_never_reported_does_not_stop_the_search():
    driver = SearchDriver(AutoSearch(), SQUARE, constraints=(parse_constraint("size < 1"),))
    assert len(driver.run(9, bowl)) == 9


def test_a_batch_waits_for_all_its_trials_but_not_for_paused_ones():
    driver = SearchDriver(ConcurrencyLimiter(TPESearch(), 2, batch=True), SQUARE)
    first, second = driver.ask(), driver.ask()
    driver.finish(first, 1.0)
    assert driver.ask() is NoSuggestion.NOT_NOW
    driver.emit(ev.TrialPaused(0.0, second.trial_id))
    assert [driver.ask() is NoSuggestion.NOT_NOW for _ in range(3)] == [False, False, True]


def test_a_given_point_that_was_tried_is_skipped_and_the_run_says_so():
    driver = SearchDriver(AutoSearch(points_to_evaluate=[{"x": 0.25}] * 2), LINE)
    assert driver.run(3, lambda config: config["x"]).count({"x": 0.25}) == 1
    assert "tried before" in driver.notices[0]


def test_its_own_seed_replaces_the_run_s():
    first, second = (SearchDriver(GPSearch(seed=5), SQUARE, seed=seed).run(7, bowl) for seed in (1, 2))
    assert first == second


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GPSearch(n_initial_points=0), "n_initial_points must be a whole number, 1 or more"),
        (lambda: GPSearch(points_to_evaluate={"x": 1}), "must be a list of configs"),
        (lambda: GPSearch(warm_start=True), "folder of an earlier experiment"),
        (lambda: GPSearch(seed="a"), "seed must be a whole number"),
        (lambda: TPESearch(gamma=2), "gamma must be above 0"),
        (lambda: TuneBOHB(bohb_config={"top_n_percen": 1}), "Did you mean 'top_n_percent'"),
        (lambda: TuneBOHB(space=object()), "dict of ranges"),
        (lambda: ConcurrencyLimiter("auto", 2), "max_concurrent_trials="),
        (lambda: ConcurrencyLimiter(GPSearch(), 0), "1 or more"),
        (lambda: SearchDriver(GPSearch(), {"x": 1}), "nothing to search"),
        (lambda: SearchDriver(GPSearch(), LINE, objectives=()), "needs metric= and mode="),
        (lambda: SearchDriver(TuneBOHB(), LINE, objectives=TWO), "needs a single objective"),
        (
            lambda: SearchDriver(
                GPSearch(points_to_evaluate=[{"n": {"rat": 1}}]), {"n": {"rate": LINE["x"]}}
            ),
            "'n/rat'.*'rate'",
        ),
        (
            lambda: SearchDriver(GPSearch(warm_start="old"), LINE, load_history=lambda _: []),
            "nothing to teach",
        ),
    ],
)
def test_bad_settings_are_refused_with_the_fix(make, message):
    with pytest.raises(ConfigError, match=message):
        make()


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("loss", [-math.inf, math.inf, math.nan])
def test_a_score_that_is_not_finite_is_a_failure(loss, mode):
    driver = SearchDriver(GPSearch(), LINE, objectives=(Objective("loss", mode),))
    for x, reason in [(0.25, "completed"), (0.5, "scheduler")]:
        driver.report(trial := driver.start({"x": x}), loss=0.0)
        driver.report(trial, loss=loss)
        driver.end(trial, reason)
    assert evidence(driver).losses.tolist() == [[math.inf]] * 2


@pytest.mark.parametrize("kind", [GPSearch, TuneBOHB])
def test_what_a_trial_reported_before_it_failed_is_not_learnt(kind):
    driver = SearchDriver(kind(), LINE)
    driver.run_random(8, lambda config: 1 + config["x"])
    driver.report(trial := driver.start({"x": 0.5}), loss=0.0)
    driver.end(trial, "error")
    assert evidence(driver).losses[-1, 0] == math.inf


@pytest.mark.parametrize("loss", [None, math.nan])
def test_a_config_with_a_failed_seed_has_failed(loss):
    driver = SearchDriver(GPSearch(), LINE)
    for replicate, each in enumerate([0.0, loss, 0.0]):
        driver.finish(driver.start({"x": 0.5}, config_id=0, replicate=replicate), each)
    assert evidence(driver).losses.tolist() == [[math.inf]]


def test_a_constraint_s_latest_value_counts_wherever_it_was_reported():
    driver = SearchDriver(GPSearch(), LINE, constraints=(parse_constraint("size <= 10"),))
    orders = [
        [{"size": 4}, {"loss": 1.0}],
        [{"loss": 1.0}, {"size": 12}],
        [{"loss": 2.0, "size": 20}, {"size": 9}, {"loss": 1.0}, {"other": 0}],
    ]
    for index, results in enumerate(orders):
        trial = driver.start({"x": index / 4})
        for result in results:
            driver.report(trial, **result)
        driver.end(trial)
    found = evidence(driver)
    assert found.excesses.tolist() == [[-6], [2], [-1]] and found.losses.tolist() == [[1.0]] * 3


def test_a_finished_result_stands_when_training_it_further_fails():
    driver = SearchDriver(GPSearch(), LINE)
    driver.finish(trial := driver.start({"x": 0.5}), 3.0)
    driver.emit(ev.TrialReopened(0.0, trial.trial_id, Status.PENDING))
    driver.emit(ev.TrialStarted(0.0, trial.trial_id, attempt=2))
    driver.report(trial, loss=0.0)
    driver.end(trial, "error")
    assert evidence(driver).losses.tolist() == [[3.0]]


def test_whole_floats_and_numpy_numbers_become_plain_settings():
    searcher = TPESearch(n_initial_points=5.0, seed=np.int64(1), gamma=np.float32(0.5))
    settings = (searcher.n_initial_points, searcher.seed, searcher.gamma)
    assert [(type(each), each) for each in settings] == [(int, 5), (int, 1), (float, 0.5)]
