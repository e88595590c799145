"""A run has no limit that the user did not set."""

import math
import random

import pytest
from scheduler_helpers import crossing_curve, scripted, simulate

import tune
from tune.plugins import RunStarted, TrialCreated
from tune.schedulers import PB2, ASHAScheduler, HyperBandScheduler, MedianStoppingRule
from tune.schedulers import PopulationBasedTraining as Pbt
from tune.stopper import CombinedStopper, ExperimentPlateauStopper, MaximumIterationStopper, TimeoutStopper
from tune.testing import SimulatedExecutor

STEPS = "training_iteration"
DIVERGED = [math.nan, math.inf, -math.inf]
THREE = {"x": tune.grid_search([0.1, 0.2, 0.3])}


def lasting(steps, curve=lambda config, step, previous: {"loss": config["x"]}):
    return lambda config, step, previous: curve(config, step, previous) if step <= steps else None


def test_a_function_of_300_epochs_is_trained_in_full(run_here):
    def train(config):
        for epoch in range(300):
            tune.report(loss=config["x"] + 1 / (epoch + 1))

    options = {"metric": "loss", "mode": "min", "executor": "inline", "loggers": []}
    analysis = run_here(train, scheduler="asha", config=THREE, **options)
    assert [trial.last_result[STEPS] for trial in analysis.trials] == [300, 1, 1]
    assert analysis.best_trial.stop_reason == "completed"


def test_rungs_go_on_without_end(tmp_path):
    def falls_behind_at(config, step, previous):
        return {"loss": float(step >= config["step"])}

    config = {"step": tune.grid_search([2000, 1000, 200])}
    assert simulate(tmp_path, "asha", lasting(1100, falls_behind_at), config=config).steps == [
        1100,
        1024,
        256,
    ]


@pytest.mark.parametrize("stop", [{STEPS: 30}, CombinedStopper(MaximumIterationStopper(30))])
@pytest.mark.parametrize(
    "settings", [{}, {"promote": True}, {"brackets": 3}, {"brackets": 9, "promote": True}]
)
def test_a_limit_in_stop_schedules_as_max_t_does(tmp_path, settings, stop):
    how = {"model": crossing_curve, "num_samples": 40, "workers": 3}
    by_stop = simulate(tmp_path, ASHAScheduler(reduction_factor=3, **settings), stop=stop, **how)
    by_max_t = simulate(tmp_path, ASHAScheduler(reduction_factor=3, max_t=30, **settings), **how)
    assert by_stop.results == by_max_t.results


@pytest.mark.parametrize("promote", [False, True])
def test_no_limit_schedules_as_a_distant_one_does_on_any_clock_and_objectives(tmp_path, promote):
    def two_scores(config, step, previous):
        return {**crossing_curve(config, step, previous), "size": config["x"], "seen": 50 * step}

    def run(max_t):
        scheduler = ASHAScheduler("seen", max_t=max_t, grace_period=50, reduction_factor=2, promote=promote)
        objectives = {"metric": ["loss", "size"], "mode": ["min", "min"]}
        return simulate(tmp_path, scheduler, lasting(9, two_scores), num_samples=30, **objectives)

    unlimited = run(None)
    assert unlimited.results == run(10**6).results
    assert (min(unlimited.steps), max(unlimited.steps)) == (1, 9)


def test_without_a_limit_each_higher_bracket_gets_a_share_of_the_trials(tmp_path):
    run = simulate(tmp_path, ASHAScheduler(brackets=3), lasting(20), num_samples=42)
    brackets = [event.schedule_note["bracket"] for event in run.events(TrialCreated)]
    assert [brackets.count(k) for k in range(3)] == [32, 8, 2]


def test_promotion_without_a_limit_says_how_far_the_trials_can_get(tmp_path, capsys):
    run = simulate(tmp_path, ASHAScheduler(promote=True), lasting(50), num_samples=20, verbose=1)
    assert "paused where training_iteration reaches 16." in " ".join("".join(capsys.readouterr()).split())
    assert max(run.steps) == 16


@pytest.mark.parametrize(
    ("scheduler", "epochs"),
    [
        (ASHAScheduler(), [3, 1, 1]),
        (ASHAScheduler(promote=True, reduction_factor=3, grace_period=201), [3, 1, 1]),
        (HyperBandScheduler(), [3, 1, 1]),
        (MedianStoppingRule(STEPS, grace_period=1, min_samples_required=1), [3, 1, 1]),
        (Pbt(STEPS, perturbation_interval=50, hyperparam_mutations={"y": [0, 1]}), [3, 3, 3]),
    ],
    ids=["asha", "promoting", "hyperband", "median", "pbt"],
)
def test_reports_without_the_metric_neither_end_nor_misjudge_a_trial(tmp_path, scheduler, epochs):
    def seldom_validates(config, step, previous):
        return {"train_loss": -config["x"]} if step % 201 else {"val_loss": config["x"]}

    stop = None if isinstance(scheduler, ASHAScheduler) else {STEPS: 603}
    run = simulate(
        tmp_path, scheduler, lasting(603, seldom_validates), config=THREE, metric="val_loss", stop=stop
    )
    assert run.steps == [201 * count for count in epochs]
    assert run.analysis.best_result["val_loss"] == 0.1


@pytest.mark.parametrize(("stop", "steps"), [(None, 81), ({STEPS: 20}, 20), ({STEPS: 120}, 120)])
def test_hyperbands_default_yields_to_a_limit_in_stop(tmp_path, stop, steps):
    assert max(simulate(tmp_path, "hyperband", config=THREE, stop=stop).steps) == steps


def test_a_stored_experiment_keeps_its_limit_and_the_next_one_does_not_inherit_it(tmp_path):
    simulate(tmp_path, ASHAScheduler(max_t=100), lasting(120), config={"x": tune.grid_search([3])})
    scheduler, how = ASHAScheduler(), {"model": lasting(120), "config": {"x": tune.grid_search([3, 2])}}
    resumed = simulate(tmp_path, scheduler, resume=True, **how)
    assert resumed.steps == [100, 100]
    assert resumed.events(RunStarted)[-1].settings["scheduler"]["max_t"] == 100
    assert simulate(tmp_path, scheduler, name="other", **how).steps == [120, 120]


@pytest.mark.parametrize("scheduler", [{"type": "asha", "brackets": 2}, "hyperband"])
def test_a_resume_may_raise_the_limit_in_stop(tmp_path, scheduler):
    for limit in (90, 130):
        run = simulate(tmp_path, scheduler, config=THREE, stop={STEPS: limit}, resume=True)
        assert max(run.steps) == limit


def test_a_resume_may_lower_the_limit_below_a_brackets_first_rung(tmp_path):
    for limit, samples in ((20, 8), (2, 12)):
        run = simulate(
            tmp_path, ASHAScheduler(brackets=3), stop={STEPS: limit}, num_samples=samples, resume=True
        )
    assert len(run.trials) == 12 and max(run.steps[8:]) == 2


@pytest.mark.parametrize("score", DIVERGED)
@pytest.mark.parametrize(
    "scheduler",
    [
        ASHAScheduler(max_t=3),
        ASHAScheduler(max_t=3, promote=True, reduction_factor=2),
        HyperBandScheduler(max_t=3),
    ],
)
def test_no_diverged_trial_goes_past_a_rung_even_if_all_have(tmp_path, scheduler, score):
    assert simulate(tmp_path, scheduler, **scripted(*[[score] * 3] * 3)).steps == [1, 1, 1]


@pytest.mark.parametrize("score", DIVERGED)
@pytest.mark.parametrize(
    "scheduler", [ASHAScheduler(max_t=3, promote=True, reduction_factor=3), HyperBandScheduler(max_t=3)]
)
def test_a_trial_that_diverges_on_its_way_to_a_pause_is_not_promoted(tmp_path, scheduler, score):
    executor = SimulatedExecutor(1, checkpoint_every=2)
    run = simulate(tmp_path, scheduler, executor=executor, **scripted([0, score, score], [1] * 3, [2] * 3))
    assert (run.steps[0], run.trials[0].stop_reason) == (2, "scheduler")


@pytest.mark.parametrize("score", DIVERGED)
def test_no_clone_is_made_of_a_trial_that_diverged_since_it_was_ranked(tmp_path, score):
    scheduler = Pbt(STEPS, perturbation_interval=3, hyperparam_mutations={"y": [0, 1]})
    executor = SimulatedExecutor(2, checkpoint_every=1, step_time=lambda config: 1 + config["curve"] / 2)
    curves = scripted([0, 0, 0, *[score] * 2], [1] * 5)
    run = simulate(tmp_path, scheduler, executor=executor, **curves)
    assert not run.clones
    assert run.analysis.best_result["loss"] == 1


@pytest.mark.parametrize("others", [{}, {"x": [0, 1]}])
def test_equal_bounds_pin_a_parameter_under_pb2(tmp_path, others):
    scheduler = PB2(STEPS, perturbation_interval=1, hyperparam_bounds={"size": [7, 7], **others})
    run = simulate(tmp_path, scheduler, num_samples=4, stop={STEPS: 4})
    assert {repr(event.config["size"]) for event in (*run.clones, *run.events(TrialCreated))} == {"7"}
    assert run.clones


def within_a_minute(tmp_path, scheduler=None, **options):
    return simulate(tmp_path, scheduler, lasting(2), **{"time_budget_s": 60, **options})


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"config": {"x": tune.choice([1, 2])}},
        {"config": {"x": tune.uniform(0, 1), "y": tune.grid_search([1, 2])}},
        {"config": {"x": tune.grid_search([0, tune.uniform(0, 1)])}},
        {"config": {"x": tune.sample_from(lambda: random.choice([1, 2]))}},
        {"config": {"x": tune.sample_from(lambda: tune.uniform(0, 1))}},
        {"config": None, "search_alg": {"type": "bohb", "space": {"x": tune.uniform(0, 1)}}},
        {"scheduler": HyperBandScheduler(max_t=2, reduction_factor=2)},
    ],
)
def test_a_time_budget_without_num_samples_searches_until_the_time_is_up(tmp_path, options):
    run = within_a_minute(tmp_path, **options)
    assert len(run.trials) >= 15
    assert run.history[-1][0].reason == "time_budget"


@pytest.mark.parametrize(
    ("options", "trials"),
    [
        ({"config": THREE}, 3),
        ({"config": {**THREE, "y": tune.sample_from(lambda spec: 2 * spec.config.x)}}, 3),
        ({"config": {"x": tune.sample_from(lambda: tune.grid_search([1, 2])), "y": tune.choice([1])}}, 2),
        ({"config": {"x": 1}}, 1),
        ({"config": {"x": tune.choice([1, 2, 3])}, "search_alg": "tpe"}, 3),
        ({"num_samples": 1}, 1),
        ({"time_budget_s": None}, 1),
        ({"config": THREE, "scheduler": Pbt(hyperparam_mutations={"y": [0, 1]})}, 3),
        ({"scheduler": Pbt(hyperparam_mutations={"x": [0, 1]})}, 1),
    ],
)
def test_a_time_budget_adds_no_trial_to_what_is_fixed(tmp_path, options, trials):
    run = within_a_minute(tmp_path, **options)
    assert (len(run.trials), run.history[-1][0].reason) == (trials, "finished")


def test_a_timeout_stopper_is_a_time_budget(tmp_path):
    class Enough(tune.Stopper):
        results = 0

        def __call__(self, trial_id, result):
            self.results += 1
            return True

        def stop_all(self):
            return self.results >= 5

    assert len(simulate(tmp_path, None, stop=CombinedStopper(TimeoutStopper(3600), Enough())).trials) == 5


def test_a_stored_experiment_keeps_its_one_sample_but_a_budget_that_is_added_counts(tmp_path, capsys):
    within_a_minute(tmp_path, num_samples=1)
    assert len(within_a_minute(tmp_path, resume=True).trials) == 1
    assert "pass num_samples=-1" in " ".join(capsys.readouterr().err.split())
    within_a_minute(tmp_path, name="other", time_budget_s=None)
    assert len(within_a_minute(tmp_path, name="other", resume=True).trials) >= 15


@pytest.mark.parametrize("ending", [lambda: 1 / 0, lambda: math.nan], ids=["fails", "diverges"])
@pytest.mark.parametrize("promote", [False, True])
def test_a_trial_that_cannot_win_keeps_no_other_from_being_trained(tmp_path, ending, promote):
    def best_then_lost(config, step, previous):
        return {"loss": ending() if (config["x"], step) == (0.1, 2) else config["x"]}

    scheduler = ASHAScheduler(max_t=2, reduction_factor=2, promote=promote)
    run = simulate(tmp_path, scheduler, best_then_lost, config=THREE, raise_on_failed_trial=False)
    assert run.steps[1:] == [2, 1]


def test_a_failed_trial_that_is_retried_gets_its_places_back(tmp_path):
    def run(xs, bad, **options):
        def model(config, step, previous):
            return {"loss": 1 / 0 if (config["x"], step) == bad else config["x"]}

        how = {"executor": SimulatedExecutor(1, checkpoint_every=1), "raise_on_failed_trial": False}
        config = {"x": tune.grid_search(xs)}
        return simulate(tmp_path, ASHAScheduler(max_t=2), model, config=config, **how, **options)

    assert run([1], (1, 2)).steps == [1]
    assert run([1, 2], None, resume="errored", on_change="keep").steps == [2, 1]


def test_a_plateau_of_the_worst_scores_does_not_end_the_run(tmp_path):
    run = simulate(
        tmp_path,
        None,
        mode="max",
        stop=ExperimentPlateauStopper("loss", top=4),
        **scripted([1, 0, 0, 0], [0, 2, 3]),
    )
    assert run.steps == [4, 3]


def test_a_limit_on_a_minimised_metric_says_which_way_it_works(tmp_path, capsys):
    simulate(tmp_path, None, lasting(2), stop={"loss": 0.01})
    assert "when 'loss' is 0.01 or more" in " ".join(capsys.readouterr().err.split())
