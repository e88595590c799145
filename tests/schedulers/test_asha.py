import math
import random
from bisect import bisect_left
from collections import Counter
from fractions import Fraction

import pytest
from scheduler_helpers import crossing_curve, scripted, simulate

import tune
from tune.core.ranking import pareto_ranks
from tune.plugins import Reported, TrialCreated, TrialRewound, TrialStarted
from tune.schedulers import ASHAScheduler, _rungs
from tune.schedulers._rungs import ParetoRung, SortedRung
from tune.testing import SimulatedExecutor

NAN = math.nan


def test_the_first_arrival_and_ties_go_on_and_nan_stops(tmp_path):
    curves = scripted([NAN] * 2, [5] * 2, [5] * 2, [6] * 2, [4] * 2, [NAN] * 2)
    run = simulate(tmp_path, ASHAScheduler(max_t=2), **curves)
    assert run.steps == [1, 2, 2, 1, 2, 1]
    assert [trial.stop_reason for trial in run.trials[:2]] == ["scheduler", "max_t"]


def test_the_best_share_goes_on_with_the_schedulers_own_metric_and_mode(tmp_path):
    scheduler = ASHAScheduler(metric="loss", mode="max", max_t=2, reduction_factor=2)
    curves = scripted(*([score] * 2 for score in (9, 1, 8, 8.5, 7, 8.2)))
    assert simulate(tmp_path, scheduler, metric=None, mode=None, **curves).steps == [2, 1, 1, 2, 1, 2]


def test_no_rung_is_lost_to_rounding(tmp_path):
    def falls_behind_at(config, step, previous):
        return {"loss": float(step >= config["step"])}

    config = {"step": tune.grid_search([1000, 243, 81])}
    run = simulate(tmp_path, ASHAScheduler(max_t=244, reduction_factor=3), falls_behind_at, config=config)
    assert run.steps == [244, 243, 81]


def test_a_report_without_the_metric_puts_off_the_rung(tmp_path):
    curves = scripted([None, None, 1, 1, 1], [None, None, 2, 2, 2])
    assert simulate(tmp_path, ASHAScheduler(max_t=4), **curves).steps == [4, 3]


@pytest.mark.parametrize("promote", [False, True])
def test_steps_may_jump_over_rungs(tmp_path, promote):
    def ten_at_a_time(config, step, previous):
        return {"loss": config["x"], "epoch": 10 * step}

    scheduler = ASHAScheduler("epoch", max_t=16, reduction_factor=2, promote=promote)
    run = simulate(tmp_path, scheduler, ten_at_a_time, config={"x": tune.grid_search([1, 2])})
    assert run.steps == [2, 1]


def algorithm_2(xs, levels, eta):
    """The paper's pseudocode on one worker: (trial, step) in the order of training."""
    rungs, promoted, order, started = [[] for _ in levels], set(), [], 0
    while True:
        for k in reversed(range(len(levels) - 1)):
            top = sorted(rungs[k])[: len(rungs[k]) // eta]
            if promotable := [trial for _, trial in top if (trial, k) not in promoted]:
                trial, rung = promotable[0], k + 1
                promoted.add((trial, k))
                break
        else:
            if started == len(xs):
                return order
            trial, rung, started = started, 0, started + 1
        order += [(trial, step + 1) for step in range(levels[rung - 1] if rung else 0, levels[rung])]
        rungs[rung].append((crossing_curve({"x": xs[trial]}, levels[rung], {})["loss"], trial))


@pytest.mark.parametrize("checkpoint_every", [None, 1])
def test_promotion_on_one_worker_is_the_papers_algorithm(tmp_path, checkpoint_every):
    scheduler = ASHAScheduler(max_t=27, reduction_factor=3, promote=True)
    executor = SimulatedExecutor(1, checkpoint_every=checkpoint_every)
    run = simulate(tmp_path, scheduler, crossing_curve, num_samples=120, executor=executor)
    assert run.results == algorithm_2([trial.config["x"] for trial in run.trials], [1, 3, 9, 27], 3)
    assert {trial.stop_reason for trial in run.trials} == {"max_t", "not_promoted"}


def test_a_trial_promoted_at_once_keeps_its_worker(tmp_path):
    scheduler = ASHAScheduler(max_t=2, reduction_factor=2, promote=True)
    run = simulate(tmp_path, scheduler, **scripted([2, 2], [1, 1]))
    assert run.steps == [1, 2]
    assert len(run.events(TrialStarted)) == 2


def test_a_function_keeps_its_rung_score_until_it_can_pause(tmp_path):
    scheduler = ASHAScheduler(max_t=8, grace_period=2, reduction_factor=4, promote=True)
    curves = scripted([9, 1, *[9] * 6], *[[0, 2, *[0] * 6]] * 3)
    run = simulate(tmp_path, scheduler, executor=SimulatedExecutor(1, checkpoint_every=3), **curves)
    assert run.steps == [8, 3, 3, 3]


def test_a_superseded_result_leaves_its_rung(tmp_path):
    calls = iter([0.0, None])

    def lucky_then_crashes(config, step, previous):
        return {"loss": next(calls, config["x"]) + 0}

    config = {"x": tune.grid_search([5, 4])}
    run = simulate(tmp_path, ASHAScheduler(max_t=2), lucky_then_crashes, config=config, max_failures=1)
    assert len(run.events(TrialRewound)) == 1
    assert run.steps == [2, 2]


def test_brackets_start_higher_and_share_the_training(tmp_path):
    run = simulate(tmp_path, ASHAScheduler(max_t=16, brackets=3), num_samples=100)
    brackets = [event.schedule_note["bracket"] for event in run.events(TrialCreated)]
    # Their trials cost 3/16, 2/4 and 1 of max_t on average.
    assert Counter(brackets) == {0: 64, 1: 24, 2: 12}
    assert [min(s for s, b in zip(run.steps, brackets, strict=True) if b == k) for k in range(3)] == [
        1,
        4,
        16,
    ]


def test_without_stop_last_trials_the_best_run_on(tmp_path):
    run = simulate(tmp_path, ASHAScheduler(max_t=2, stop_last_trials=False), **scripted([1] * 5, [2] * 5))
    assert run.steps == [5, 1]


@pytest.mark.parametrize("promote", [False, True])
def test_several_objectives_go_by_non_dominated_rank(tmp_path, promote):
    points = [(1, 9), (9, 1), (9.5, 9.5), (5, 5), (6, 6), (0, NAN)]
    run = simulate(
        tmp_path,
        ASHAScheduler(max_t=2, reduction_factor=2, promote=promote),
        lambda config, step, previous: {"error": config["point"][0], "speed": -config["point"][1]},
        config={"point": tune.grid_search(points)},
        metric=["error", "speed"],
        mode=["min", "max"],
    )
    assert run.steps == [2, 2, 1, 2, 1, 1]


@pytest.mark.parametrize("eta", [Fraction(3, 2), Fraction(3)], ids=str)
@pytest.mark.parametrize("objectives", [1, 3])
def test_a_rung_stays_right_as_scores_come_and_go(objectives, eta):
    def places(scores, ties_share):
        ranks = pareto_ranks(list(scores.values()))
        keys = [(rank, 0 if ties_share else arrival) for arrival, rank in enumerate(ranks)]
        ordered = sorted(keys)
        return {name: bisect_left(ordered, key) for name, key in zip(scores, keys, strict=True)}

    rng, scores, waiting = random.Random(0), {}, set()
    rung = (SortedRung if objectives == 1 else ParetoRung)(1, eta)
    for name in map(str, range(200)):
        if scores and rng.random() < 0.7:
            rung.remove(gone := rng.choice(list(scores)))
            del scores[gone]
            waiting.discard(gone)
        score = tuple(rng.choice([-math.inf, -2.5, -1e-300, -0.0, 0, 1, 1.5]) for _ in range(objectives))
        scores[name] = score = (math.inf,) * objectives if rng.random() < 0.05 else score
        quota, place = len(scores) // eta, places(scores, ties_share=objectives > 1)
        assert rung.would_pass(score) == (places(scores, ties_share=True)[name] < max(quota, 1))
        is_first = all(place[name] <= place[other] for other in waiting)
        if objectives == 1 or is_first:
            assert rung.would_be_promoted(score) == (is_first and place[name] < quota)
        rung.add(name, score)
        rung.set_waiting(name, True)
        waiting.add(name)
        best = min(place[other] for other in waiting)
        if (promoted := rung.promotable()) is None:
            assert best >= quota
            continue
        assert promoted in waiting and place[promoted] == best < quota
        if rng.random() < 0.8:
            rung.set_waiting(promoted, False)
            waiting.remove(promoted)


def test_a_run_that_crashed_at_a_pause_promotes_no_trial_for_free(tmp_path):
    def run(folder):
        scheduler = ASHAScheduler(max_t=8, grace_period=2, reduction_factor=4, promote=True)
        executor = SimulatedExecutor(1, checkpoint_every=1)
        return simulate(
            folder, scheduler, config={"x": tune.grid_search([4, 3, 2, 1])}, executor=executor, resume=True
        )

    whole = run(tmp_path)
    pause = next(
        n for n, (e, _) in enumerate(whole.history) if isinstance(e, Reported) and e.decision == "pause"
    )
    journal = tmp_path / "run" / "journal.jsonl"
    journal.write_bytes(b"".join(journal.read_bytes().splitlines(keepends=True)[: pause + 2]))
    assert run(tmp_path).steps == whole.steps == [2, 2, 2, 8]


def test_the_comparisons_for_a_decision_grow_as_log_n(monkeypatch):
    class Counted(int):
        comparisons = 0

        def __lt__(self, other):
            Counted.comparisons += 1
            return int(self) < int(other)

    sort_key = _rungs._sort_key
    monkeypatch.setattr(_rungs, "_sort_key", lambda *parts: Counted(sort_key(*parts)))
    rng, rung = random.Random(0), SortedRung(1, Fraction(3))
    for size in range(1, 10_001):
        Counted.comparisons, score = 0, (rng.random(),)
        rung.would_be_promoted(score)
        rung.add(str(size), score)
        rung.set_waiting(str(size), True)
        rung.promotable()
        assert Counted.comparisons <= 6 * (math.log2(size) + 2)
    assert Counted.comparisons >= math.log2(size) / 2
