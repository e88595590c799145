import math
import statistics

import pytest
from scheduler_helpers import crossing_curve, scripted, simulate

from tune.plugins import Reported, TrialPaused, TrialRewound
from tune.schedulers import MedianStoppingRule
from tune.testing import SimulatedExecutor

STEPS = "training_iteration"


def rule(**settings):
    return MedianStoppingRule(STEPS, **{"grace_period": 2, "min_samples_required": 3, **settings})


def test_the_best_value_is_held_against_the_median_of_running_means(tmp_path):
    peers = [[9, 1, 1], [4, 4, 4], [8, 8, 8]]  # At step 2 their means are 5, 4 and 8.
    steps = [
        simulate(tmp_path, rule(), **scripted(*peers, curve)).steps[3]
        for curve in ([5, 99, 0], [99, 5.1, 0], [math.nan, math.nan, 0], [math.nan, 5, 0])
    ]
    assert steps == [3, 2, 2, 3]


def test_only_peers_that_came_as_far_count(tmp_path):
    assert simulate(tmp_path, rule(), **scripted([1] * 4, [1] * 4, [1], [9] * 4)).steps == [4, 4, 1, 4]


def test_equal_trials_are_never_stopped_by_rounding(tmp_path):
    assert simulate(tmp_path, rule(), **scripted(*[[0.1] * 30] * 6)).steps == [30] * 6


@pytest.mark.parametrize("time_attr", [STEPS, "time_total_s", "epoch"])
def test_every_decision_is_the_rules_also_after_failures(tmp_path, time_attr):
    def model(config, step, previous):
        return {"loss": config["x"] + crossing_curve(config, step, {})["loss"], "epoch": step // 2}

    run = simulate(
        tmp_path,
        MedianStoppingRule(time_attr, grace_period=2, min_samples_required=2),
        model,
        executor=SimulatedExecutor(4, stragglers=1.0, failure_rate=0.05, checkpoint_every=3),
        num_samples=40,
        max_failures=100,
        stop={STEPS: 10},
    )
    curves, stops = {}, 0
    for event, trial in run.history:
        if isinstance(event, TrialRewound):
            del curves[trial][event.kept :]
        if not isinstance(event, Reported) or event.stop_reason == "stop":
            if isinstance(event, Reported):
                curves[trial].append((trial.last_result[time_attr], trial.last_result["loss"]))
            continue
        now = trial.last_result[time_attr]
        curves.setdefault(trial, []).append((now, trial.last_result["loss"]))
        peers = [it for peer, it in curves.items() if peer != trial and it and it[0][0] <= now <= it[-1][0]]
        means = [statistics.mean(loss for time, loss in curve if time <= now) for curve in peers]
        is_behind = (
            now >= 2 and len(means) >= 2 and min(v for _, v in curves[trial]) > statistics.median(means)
        )
        assert (event.decision == "stop") == is_behind
        stops += is_behind
    assert stops > 5 and run.events(TrialRewound)


def test_without_hard_stop_the_laggards_finish_last(tmp_path):
    curves = scripted([1] * 4, [9] * 4, [0] * 4)
    run = simulate(tmp_path, rule(min_samples_required=1, hard_stop=False), **curves)
    assert [trial for trial, _ in run.results] == [0] * 4 + [1] * 2 + [2] * 4 + [1] * 2
    assert len(run.events(TrialPaused)) == 1


def test_a_time_slice_lets_peers_catch_up_on_one_worker(tmp_path):
    curves = scripted([9] * 20, [1] * 20, [1] * 20)
    assert simulate(tmp_path, rule(min_samples_required=2), **curves).steps[0] == 20
    assert simulate(tmp_path, rule(min_samples_required=2, min_time_slice=2), **curves).steps == [2, 20, 20]
