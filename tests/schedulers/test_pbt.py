import math
import random
from collections import Counter

import numpy as np
import pytest
from scheduler_helpers import scripted, simulate

import tune
from tune.plugins import CheckpointDeleted, RunStarted, TrialCreated, TrialPaused
from tune.schedulers import PopulationBasedTraining
from tune.testing import SimulatedExecutor

STEPS = "training_iteration"


def pbt(mutations=None, **settings):
    mutations = {"x": tune.uniform(0, 1)} if mutations is None else mutations
    return PopulationBasedTraining(
        STEPS, hyperparam_mutations=mutations, **{"perturbation_interval": 2, **settings}
    )


def toy_problem(config, step, previous):
    """The paper's: gradient steps on a surrogate, whose weights h are the parameters."""
    a, b = (previous.get(name, 0.9) * (1 - 0.2 * config["h"][name]) for name in "ab")
    return {"q": 1.2 - a**2 - b**2, "a": a, "b": b}


def best_on_toy_problem(folder, scheduler, **options):
    config = {"h": tune.grid_search([{"a": 1.0, "b": 0.0}, {"a": 0.0, "b": 1.0}])}
    run = simulate(
        folder, scheduler, toy_problem, config=config, metric="q", mode="max", stop={STEPS: 200}, **options
    )
    return run.analysis.best_result["q"]


@pytest.mark.parametrize("synch", [False, True])
@pytest.mark.parametrize("workers", [1, 2])
def test_the_papers_toy_problem(tmp_path, workers, synch):
    assert best_on_toy_problem(tmp_path, None) == pytest.approx(0.39)
    scheduler = pbt(
        {"h": {"a": tune.uniform(0, 1), "b": tune.uniform(0, 1)}}, perturbation_interval=4, synch=synch
    )
    for seed in range(5):
        assert best_on_toy_problem(tmp_path, scheduler, workers=workers, seed=seed) > 1.19


def first_round(folder, losses, workers=1, **settings):
    """The (trial, donor) numbers of the clones after the first interval."""
    curves = scripted(*([loss] * 3 for loss in losses))
    run = simulate(folder, pbt({}, custom_explore_fn=dict, **settings), workers=workers, **curves)
    return [(int(clone.trial_id[-3:]), int(clone.donor_id[-3:])) for clone in run.clones]


@pytest.mark.parametrize(
    ("population", "fraction", "size"),
    [(1, 0.5, 0), (2, 0.25, 1), (3, 0.5, 1), (5, 0.25, 2), (8, 0.25, 2), (30, 0.1, 3), (4, 0, 0)],
)
def test_the_bottom_quantile_clones_from_the_top_one(tmp_path, population, fraction, size):
    clones = first_round(tmp_path, range(population), workers=4, quantile_fraction=fraction, synch=True)
    assert sorted(trial for trial, _ in clones) == list(range(population - size, population))
    assert all(donor < size for _, donor in clones)


def test_every_nan_trial_is_in_the_bottom_and_none_donates(tmp_path):
    assert sorted(first_round(tmp_path, [math.nan, math.nan, 7, math.nan], synch=True)) == [
        (0, 2),
        (1, 2),
        (3, 2),
    ]
    assert first_round(tmp_path, [math.nan] * 3, synch=True) == []


def test_a_population_takes_turns_and_is_compared_at_equal_steps(tmp_path):
    def improves_every_step(config, step, previous):
        return {"loss": config["x"] - 100 * step}

    config = {"x": tune.grid_search([0.9, 0.1, 0.5, 0.3])}
    run = simulate(tmp_path, pbt(), improves_every_step, config=config, stop={STEPS: 6})
    assert [(step + 1) // 2 for _, step in run.results] == [1] * 8 + [2] * 8 + [3] * 8
    assert (run.clones[0].trial_id, run.clones[0].donor_id) == ("trial_00000", "trial_00001")


def test_with_a_worker_each_only_trials_in_the_bottom_pause(tmp_path):
    run = simulate(tmp_path, pbt(), workers=8, num_samples=8, stop={STEPS: 20})
    assert len(run.events(TrialPaused)) == len(run.clones) > 5


@pytest.mark.parametrize("synch", [False, True])
def test_training_goes_on_with_perturbations_after_a_burn_in(tmp_path, synch):
    run = simulate(tmp_path, pbt(burn_in_period=5, synch=synch), workers=2, num_samples=4, stop={STEPS: 12})
    # Without the barrier, a donor may still be on its way to the last interval's end.
    assert {clone.iteration for clone in run.clones} | (set() if synch else {11}) == {5, 7, 9, 11}
    assert run.steps == [12] * 4


def test_synchronous_results_depend_on_neither_workers_nor_timing(tmp_path):
    executors = [
        SimulatedExecutor(1),
        SimulatedExecutor(3, stragglers=2.0),
        SimulatedExecutor(8, stragglers=1.0),
    ]
    runs = [
        simulate(tmp_path, pbt(synch=True), num_samples=8, stop={STEPS: 12}, executor=it) for it in executors
    ]
    configs = [[trial.config for trial in run.trials] for run in runs]
    assert configs[0] == configs[1] == configs[2]
    assert len(runs[0].clones) == 2 * 5


def test_a_run_ends_even_if_less_training_is_always_better(tmp_path):
    executor = SimulatedExecutor(4, stragglers=3.0)
    run = simulate(
        tmp_path,
        pbt(quantile_fraction=0.5),
        lambda c, step, p: {"loss": step},
        num_samples=4,
        stop={STEPS: 20},
        executor=executor,
    )
    assert run.steps == [20] * 4


def mutated_configs(folder, mutations, config):
    """Each clone's config, in a population whose scores are noise, so that changes pile up."""
    noise = random.Random(0).random
    scheduler = pbt(mutations, perturbation_interval=1, synch=True)
    run = simulate(
        folder, scheduler, lambda *_: {"loss": noise()}, config=config, num_samples=2, stop={STEPS: 150}
    )
    return [clone.config for clone in run.clones]


def test_mutations_stay_in_their_domain_and_keep_their_type(tmp_path):
    domains = {
        "lr": tune.loguniform(0.5, 1),
        "layers": tune.randint(1, 5),
        "width": tune.qrandint(16, 64, 16),
        "decay": tune.quniform(0.1, 0.5, 0.1),
    }
    others = {
        "act": ["relu", ("tanh", 1), None],
        "batch": lambda: np.random.randint(1, 4),
        "flag": [True, False],
    }
    start = {"lr": 1, "layers": 2, "width": 16, "decay": 0.1, "act": "relu", "batch": 1, "flag": True}
    configs = mutated_configs(tmp_path, {"net": domains | others}, {"net": start | {"fixed": "kept"}})
    values = {name: [config["net"][name] for config in configs] for name in [*start, "fixed"]}
    for name, domain in domains.items():
        assert all(value in domain for value in values[name])
        assert {type(value) for value in values[name]} == {type(domain.sample())}
        assert len(set(values[name])) >= 4
    assert set(values["act"]) == set(others["act"])
    assert all(type(value) is int and value >= 1 for value in values["batch"])
    assert {type(value) for value in values["flag"]} == {bool}
    assert set(values["fixed"]) == {"kept"}


def test_without_resampling_numbers_scale_and_lists_step(tmp_path):
    mutations = {"rate": lambda: 0.0, "size": [1, 10, 100, 1000], "count": tune.randint(1, 9)}
    scheduler = pbt(
        mutations, resample_probability=0, perturbation_factors=(1.1, 0.9), quantile_fraction=0.5, synch=True
    )
    config = {"x": tune.uniform(0, 1), "rate": 2.0, "size": 10.0, "count": 2}
    clones = simulate(tmp_path, scheduler, config=config, num_samples=30, stop={STEPS: 3}).clones
    values = {name: {clone.config[name] for clone in clones} for name in mutations}
    assert values == {"rate": {2.2, 1.8}, "size": {1, 100}, "count": {1, 3}}


def test_the_share_of_resampled_values_is_resample_probability(tmp_path):
    mutations = {f"p{number}": lambda: -1.0 for number in range(100)}
    config = {"x": tune.uniform(0, 1), **dict.fromkeys(mutations, 1.0)}
    clones = simulate(
        tmp_path, pbt(mutations, synch=True), config=config, num_samples=40, stop={STEPS: 3}
    ).clones
    counts = Counter(clone.config[name] for clone in clones for name in mutations)
    assert counts[-1.0] == pytest.approx(250, abs=45)
    assert counts[1.2] == pytest.approx(375, abs=50)


def test_user_functions_are_seeded_and_leave_the_callers_generator_alone(tmp_path):
    def explore(config):
        return {**config, "extra": random.random()}

    state = random.getstate()
    first, second = (
        simulate(
            tmp_path, pbt({"x": random.random}, custom_explore_fn=explore), num_samples=4, stop={STEPS: 9}
        )
        for _ in range(2)
    )
    assert [clone.config for clone in first.clones] == [clone.config for clone in second.clones]
    assert len({clone.config["extra"] for clone in first.clones}) == len(first.clones) > 1
    assert random.getstate() == state


def test_an_explore_function_may_change_any_parameter_so_all_count_as_mutated(tmp_path):
    config = {"x": 0.5, "net": {"width": 8}}
    run = simulate(tmp_path, pbt({}, custom_explore_fn=dict), config=config, stop={STEPS: 3})
    assert run.events(RunStarted)[0].mutated == ["x", "net/width"]


def test_a_key_that_the_config_lacks_is_drawn_and_the_run_says_so(tmp_path, capsys):
    scheduler = pbt({"optimizer": {"momentum": tune.uniform(0.8, 0.9)}})
    config = {"x": 0, "optimizer": {"momentun": 0}}
    run = simulate(tmp_path, scheduler, config=config, num_samples=3, stop={STEPS: 3}, verbose=1)
    drawn = {event.config["optimizer"]["momentum"] for event in run.events(TrialCreated)}
    assert len(drawn) == 3 and all(0.8 <= value <= 0.9 for value in drawn)
    said = "".join(capsys.readouterr())
    assert said.count("The config has no 'optimizer/momentum'") == 1
    assert "Did you mean 'optimizer/momentun'?" in said


def test_a_limit_on_kept_checkpoints_spares_those_still_needed(tmp_path):
    executor = SimulatedExecutor(3, stragglers=2.0, failure_rate=0.05)
    options = {"keep_checkpoints_num": 1, "checkpoint_score_attr": "min-loss", "max_failures": 100}
    run = simulate(tmp_path, pbt(), num_samples=6, stop={STEPS: 20}, executor=executor, **options)
    assert run.clones and run.events(CheckpointDeleted)
    assert run.steps == [20] * 6
