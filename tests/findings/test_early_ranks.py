import importlib
import math
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest
from findings_helpers import ROOT, run, simulate
from hypothesis import given, settings
from hypothesis import strategies as st

import tune
from tune.analysis.advice import advice_on
from tune.analysis.summary import closing_summary
from tune.models.crossing import Course, find_crossing
from tune.schedulers import ASHAScheduler
from tune.testing import SimulatedExecutor

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

MISLED = "Early ranks did not predict later ones"
RATES = [0.1, 0.3, 0.5, 0.7, 0.9, *(0.02 * step + 0.01 for step in range(20))]


def boosting(config, step, previous):
    """The higher the rate, the faster the start and the worse the end."""
    learnt = 1 - math.exp(-config["rate"] * step)
    return {
        "loss": 2 * (1 - learnt) + learnt * config["rate"],
        "gain": -2 * (1 - learnt) - learnt * config["rate"],
    }


def search(folder, model=boosting, scheduler="asha", rates=RATES, **options):
    options = {"stop": {"training_iteration": 64}, "executor": SimulatedExecutor(1), **options}
    return simulate(folder, model, {"rate": tune.grid_search(rates)}, scheduler=scheduler, **options)


def test_nothing_is_said_under_the_scheduler_that_allows_for_it(tmp_path):
    analysis = search(tmp_path, scheduler="auto")
    assert MISLED not in closing_summary(analysis.view, has_tensorboard=False)
    assert analysis.best_result["loss"] < 0.11


def test_the_summary_and_the_report_give_the_evidence_and_the_fix(tmp_path):
    analysis = search(tmp_path)
    [note] = advice_on(analysis.view)
    assert note == (
        f"{MISLED}, so the best configs may have been stopped. Of 25 trials looked at, 15 got no further "
        "than step 1. There trial_00001 ranked 9th and trial_00000 ranked 20th. In the end they had changed "
        'places, with loss 0.3 and 0.10316. Try scheduler="auto", or grace_period=30.'
    )
    assert note in closing_summary(analysis.view, has_tensorboard=False)
    assert MISLED in Path(analysis.report()).read_text()


def test_the_grace_period_that_it_names_lets_a_better_config_win(tmp_path):
    rates = [0.2, 0.4, 0.6, 0.8, 1.0, 0.9, 0.7, 0.5, 0.3, 0.12, 0.1, 0.15, 0.25, 0.35]
    first = search(tmp_path / "first", rates=rates)
    grace_period = float(re.search(r"grace_period=(\d+)", advice_on(first.view)[0])[1])
    second = search(tmp_path / "second", scheduler=ASHAScheduler(grace_period=grace_period), rates=rates)
    assert second.best_result["loss"] < first.best_result["loss"]


def test_a_maximised_metric_and_the_schedulers_own_clock_are_used(tmp_path):
    def model(config, step, previous):
        return {**boosting(config, step, previous), "epoch": 10 * step}

    scheduler = ASHAScheduler("epoch", grace_period=10)
    [note] = advice_on(search(tmp_path, model, scheduler, metric="gain", mode="max").view)
    assert "no further than epoch 10." in note and "with gain -0." in note


def test_a_scheduler_without_a_grace_period_is_not_told_to_raise_one(tmp_path):
    rates = [number * 0.618 % 1 for number in range(1, 50)]
    [note] = advice_on(search(tmp_path, scheduler={"type": "hyperband", "max_t": 27}, rates=rates).view)
    assert note.startswith(MISLED) and note.endswith('Try scheduler="auto".')


def test_nothing_is_said_if_no_trial_was_stopped(tmp_path):
    assert MISLED not in closing_summary(search(tmp_path, scheduler=None).view, has_tensorboard=False)


def test_scores_from_other_code_are_not_set_against_todays(tmp_path):
    def before(config):
        for step in range(4):
            tune.report({"loss": config["rate"] - 10 * bool(step)})

    def after(config):
        for _ in range(4):
            tune.report({"loss": config["rate"]})

    rates = [0.99, 0.98, 0.97, 0.96]
    options = {"scheduler": "asha", "resume": True, "on_change": "keep"}
    run(tmp_path, before, {"rate": tune.grid_search(rates)}, **options)
    analysis = run(tmp_path, after, {"rate": tune.grid_search(rates + RATES)}, **options)
    assert MISLED not in closing_summary(analysis.view, has_tensorboard=False)


def test_importance_is_not_drawn_from_early_scores_that_mislead(tmp_path):
    space = {"rate": tune.loguniform(0.01, 1), "dummy": tune.uniform(0, 1)}
    analysis = simulate(tmp_path, boosting, space, num_samples=100, scheduler={"type": "asha", "max_t": 64})
    with pytest.warns(UserWarning, match=f"{MISLED}.* too few to go by"):
        frame = analysis.importance()
    assert frame["importance"].isna().all() and not frame.attrs["reliable"]


def test_importance_comes_from_final_scores_if_there_are_enough(tmp_path):
    def model(config, step, previous):
        return {"loss": config["early" if step == 1 else "late"]}

    space = {"early": tune.uniform(0, 1), "late": tune.uniform(0, 1)}
    analysis = simulate(tmp_path, model, space, num_samples=100, scheduler={"type": "asha", "max_t": 4})
    with pytest.warns(UserWarning, match="no fair sample"):
        assert analysis.importance().loc["late", "importance"] > 0.8


def test_it_seldom_speaks_where_early_ranks_predict_and_usually_where_curves_cross(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    problems = importlib.import_module("random_problems")
    options = problems.RANKS_CASES["ASHA, 50 trials"]
    assert sum(problems.misled_rate(8, family, options) for family in problems.PREDICTIVE.values()) <= 0.25
    assert problems.misled_rate(16, problems.boosting_curves, options) >= 0.5


def courses_of(curves, seed):
    draw = random.Random(seed)
    lengths = [draw.choice([1, 1, 1, 3, len(curve)]) for curve in curves]
    return [
        Course(range(1, length + 1), curve[:length], length == len(curve), length < len(curve))
        for curve, length in zip(curves, lengths, strict=True)
    ]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(-9, 9), max_size=30),
    st.lists(st.floats(0, 5), min_size=6, max_size=6),
    st.integers(),
)
def test_curves_that_keep_their_order_never_cross(levels, scales, seed):
    assert find_crossing(courses_of([[level * scale for scale in scales] for level in levels], seed)) is None


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.floats(allow_nan=False, min_value=-1e308), min_size=5, max_size=5)), st.integers()
)
def test_any_crossing_that_is_found_is_there(curves, seed):
    courses = courses_of(curves, seed)
    if crossing := find_crossing(courses):
        leader, overtaker = courses[crossing.leader], courses[crossing.overtaker]
        assert min(leader.reach, overtaker.reach) >= crossing.late > crossing.early
        assert leader.at(crossing.early) < overtaker.at(crossing.early)
        assert leader.at(crossing.late) > overtaker.at(crossing.late)


def test_saying_so_loads_neither_numpy_nor_scipy(tmp_path):
    program = (
        "import sys; from tune.analysis.advice import advice_on; from tune.views.experiment import *\n"
        "print(advice_on(ExperimentView.open(sys.argv[1])), {'numpy', 'scipy'} & sys.modules.keys())"
    )
    path = search(tmp_path).experiment_path
    printed = subprocess.check_output([sys.executable, "-c", program, path], text=True)
    assert MISLED in printed and printed.endswith("set()\n")
