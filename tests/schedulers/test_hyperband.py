import math
from collections import defaultdict

import pytest
from scheduler_helpers import crossing_curve, flat_curve, scripted, simulate

import tune
from tune.plugins import TrialCreated, TrialStarted
from tune.schedulers import HyperBandScheduler
from tune.testing import SimulatedExecutor

TABLE = [
    {1: 81, 3: 27, 9: 9, 27: 3, 81: 1},
    {3: 34, 9: 11, 27: 3, 81: 1},
    {9: 15, 27: 5, 81: 1},
    {27: 8, 81: 2},
    {81: 5},
]


def table_of(run):
    """For each bracket, how many trials came as far as each step at which one ended."""
    brackets = defaultdict(list)
    for event, steps in zip(run.events(TrialCreated), run.steps, strict=True):
        brackets[event.schedule_note["bracket"]].append(steps)
    return [{end: sum(steps >= end for steps in ends) for end in set(ends)} for ends in brackets.values()]


@pytest.mark.parametrize("checkpoint_every", [None, 1])
def test_81_and_3_give_the_papers_table_with_1_worker_and_with_16(tmp_path, checkpoint_every):
    one, sixteen = (
        simulate(
            tmp_path,
            "hyperband",
            crossing_curve,
            num_samples=143,
            executor=SimulatedExecutor(workers, stragglers=1.0, checkpoint_every=checkpoint_every),
        )
        for workers in (1, 16)
    )
    assert table_of(one) == table_of(sixteen) == TABLE
    assert one.steps == sixteen.steps


def test_each_halving_keeps_the_best_at_that_rung(tmp_path):
    run = simulate(tmp_path, HyperBandScheduler(max_t=27), crossing_curve, workers=4, num_samples=27)
    alive = run.trials
    for rung, following in ((1, 3), (3, 9), (9, 27)):
        alive = sorted(alive, key=lambda trial: crossing_curve(trial.config, rung, {})["loss"])
        alive = alive[: len(alive) // 3]
        assert set(alive) == {trial for trial in run.trials if trial.progress.iteration >= following}


@pytest.mark.parametrize(
    ("max_t", "eta"), [(1, 2), (2, 3), (5, 1.5), (7, 2), (10, 3), (16, 4), (20, 2.5), (50, 7), (6.5, 2)]
)
def test_every_valid_pair_runs_each_bracket_to_max_t(tmp_path, max_t, eta):
    run = simulate(tmp_path, HyperBandScheduler(max_t=max_t, reduction_factor=eta), workers=3, num_samples=25)
    assert {max(bracket) for bracket in table_of(run)} == {math.ceil(max_t)}
    assert {trial.stop_reason for trial in run.trials} <= {"max_t", "scheduler"}


def test_243_has_six_brackets_and_a_short_bracket_still_halves(tmp_path):
    run = simulate(tmp_path, HyperBandScheduler(max_t=243), num_samples=10)
    assert run.events(TrialCreated)[0].schedule_note["steps"] == [1, 3, 9, 27, 81, 243]
    assert table_of(run) == [{1: 10, 3: 3, 243: 1}]


def test_free_workers_take_on_the_next_bracket(tmp_path):
    run = simulate(tmp_path, HyperBandScheduler(max_t=9), workers=16, num_samples=17)
    assert sum(event.time == 0 for event in run.events(TrialStarted)) == 16


def test_a_barrier_waits_for_no_failed_trial_and_a_retry_must_beat_the_cutoff(tmp_path):
    def fails_for_some(config, step, previous):
        return {"loss": config["x"] + 0 / (config["x"] not in (0, 9))}

    options = {"config": {"x": tune.grid_search([0, 9, 1, 2, 3, 4, 5, 6, 7])}, "workers": 2}
    scheduler = HyperBandScheduler(max_t=9)
    run = simulate(tmp_path, scheduler, fails_for_some, raise_on_failed_trial=False, **options)
    assert run.steps == [0, 0, 9, 3, 1, 1, 1, 1, 1]
    run = simulate(tmp_path, scheduler, flat_curve, resume="errored", on_change="keep", **options)
    assert run.steps == [9, 1, 9, 3, 1, 1, 1, 1, 1]


def test_nan_ranks_last(tmp_path):
    curves = scripted([math.nan] * 3, [5] * 3, [math.inf] * 3)
    assert simulate(tmp_path, HyperBandScheduler(max_t=3), **curves).steps == [1, 3, 1]


def test_steps_may_jump_over_rungs(tmp_path):
    def four_at_a_time(config, step, previous):
        return {"loss": config["x"], "epoch": 4 * step}

    config = {"x": tune.grid_search(range(9))}
    run = simulate(tmp_path, HyperBandScheduler("epoch", max_t=9), four_at_a_time, config=config)
    assert run.steps == [3] + [1] * 8


def test_without_stop_last_trials_the_survivor_runs_on(tmp_path):
    scheduler = HyperBandScheduler(max_t=3, stop_last_trials=False)
    assert simulate(tmp_path, scheduler, **scripted([2] * 6, [1] * 6, [3] * 6)).steps == [1, 6, 1]


def test_old_brackets_keep_their_shape_when_max_t_is_raised(tmp_path):
    simulate(tmp_path, HyperBandScheduler(max_t=9), num_samples=9 + 5 + 3)
    run = simulate(tmp_path, HyperBandScheduler(max_t=27), num_samples=9 + 5 + 3 + 27, resume=True)
    assert table_of(run) == [{1: 9, 3: 3, 27: 1}, {3: 5, 27: 1}, {27: 3}, {1: 27, 3: 9, 9: 3, 27: 1}]
