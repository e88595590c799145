"""What holds for any settings, workers and failures. `simulate` checks the journal's invariants."""

import math
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scheduler_helpers import crossing_curve, simulate

import tune
from tune.core.seeds import derive_unit
from tune.plugins import TrialEvent, TrialReopened
from tune.search import BasicVariantGenerator, ConcurrencyLimiter
from tune.storage.folder import existing_folder
from tune.storage.repair import repair
from tune.testing import SimulatedExecutor, SimulatedTrainable

STEPS = "training_iteration"

factors = st.sampled_from([1.5, 2, 3, 4])
clocks = st.sampled_from([STEPS, STEPS, "time_total_s", "epoch"])
population = {
    "time_attr": clocks,
    "perturbation_interval": st.integers(1, 4),
    "burn_in_period": st.sampled_from([0, 0, 3]),
    "quantile_fraction": st.sampled_from([0.1, 0.25, 0.5]),
    "synch": st.booleans(),
}
halving = {
    "time_attr": clocks,
    "max_t": st.integers(2, 14),
    "reduction_factor": factors,
    "stop_last_trials": st.booleans(),
}
SETTINGS = {
    "auto": {"time_attr": clocks, "grace_period": st.integers(0, 3)},
    "asha": {
        **halving,
        "grace_period": st.integers(1, 2),
        "brackets": st.integers(1, 3),
        "promote": st.booleans(),
    },
    "hyperband": halving,
    "median": {
        "time_attr": clocks,
        "grace_period": st.integers(0, 4),
        "min_samples_required": st.integers(1, 3),
        "min_time_slice": st.integers(0, 3),
        "hard_stop": st.booleans(),
    },
    "pbt": {**population, "hyperparam_mutations": st.just({"x": tune.uniform(0, 1)})},
    "pb2": {**population, "hyperparam_bounds": st.just({"x": [0, 1]})},
}
clusters = st.fixed_dictionaries(
    {
        "cpus": st.sampled_from([1, 2, 3, 7, 40]),
        "stragglers": st.sampled_from([0, 2.0]),
        "failure_rate": st.sampled_from([0, 0.03, 0.15]),
        "checkpoint_every": st.sampled_from([None, None, 0, 1, 3]),
        "seed": st.integers(0, 99),
    }
)
runs = st.fixed_dictionaries(
    {
        "num_samples": st.integers(1, 14),
        "max_failures": st.sampled_from([0, 2, 20]),
        "keep_checkpoints_num": st.sampled_from([None, 1, 2]),
        "resources_per_trial": st.sampled_from([{"cpu": 1}, {"cpu": 0.4}]),
        "max_concurrent_trials": st.sampled_from([None, None, 2]),
        "seed": st.integers(0, 99),
    }
)


def wild_curve(config, step, previous):
    luck = derive_unit(0, "luck", config["x"], step)
    if step > 1 and luck < 0.02:
        return None
    if step > 1 and luck < 0.12:
        return {"epoch": 2 * step}
    return {"loss": math.nan if luck > 0.95 else round(config["x"] + luck, 1), "epoch": 2 * step}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_run_ends_soundly_repeats_with_its_seed_and_survives_a_crash(name):
    @settings(
        max_examples=8 if name == "pb2" else 30,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.fixed_dictionaries(SETTINGS[name]), clusters, runs, st.floats(0, 1))
    def check(scheduler, cluster, options, crash_at):
        def run(folder):
            done = simulate(
                folder,
                {"type": name, **scheduler},
                wild_curve,
                executor=SimulatedExecutor(**cluster),
                stop={STEPS: 10},
                raise_on_failed_trial=False,
                resume=True,
                **options,
            )
            assert len(done.trials) == options["num_samples"]
            assert scheduler.get("promote") or all(it.stop_reason != "not_promoted" for it in done.trials)
            assert all("simulated worker died" in trial.error for trial in done.trials if trial.error)
            return list(map(repr, done.events(TrialEvent)))  # As text, NaN equals itself.

        with tempfile.TemporaryDirectory() as folder:
            assert run(Path(folder, "first")) == run(Path(folder, "second"))
            journal = Path(folder, "second", "run", "journal.jsonl")
            journal.write_bytes(journal.read_bytes()[: int(crash_at * journal.stat().st_size)])
            run(Path(folder, "second"))

    check()


@pytest.mark.parametrize("checkpoint_every", [None, 1])
@pytest.mark.parametrize(
    "scheduler",
    [{"type": "asha"}, {"type": "asha", "promote": True}, {"type": "hyperband"}, {"type": "bohb"}],
    ids=str,
)
def test_a_raised_max_t_continues_the_trials_that_had_hit_it(tmp_path, scheduler, checkpoint_every):
    def run(max_t):
        executor = SimulatedExecutor(2, checkpoint_every=checkpoint_every)
        described = {**scheduler, "max_t": max_t, "reduction_factor": 3}
        options = {
            "num_samples": 17,
            "resume": True,
            "keep_checkpoints_num": 1,
            "checkpoint_at_end": checkpoint_every is None,
        }
        return simulate(tmp_path, described, executor=executor, **options)

    before, after = run(9), run(20)
    assert 9 in before.steps
    assert after.steps == [20 if steps == 9 else steps for steps in before.steps]
    assert len(set(after.results)) == len(after.results)


@pytest.mark.parametrize(
    "scheduler",
    [
        {"type": "median", "grace_period": 1},
        {"type": "pbt", "perturbation_interval": 2, "hyperparam_mutations": {"x": tune.uniform(0, 1)}},
        {"type": "pb2", "perturbation_interval": 2, "hyperparam_bounds": {"x": [0, 1]}, "synch": True},
    ],
    ids=lambda scheduler: scheduler["type"],
)
def test_a_raised_stop_limit_continues_the_trials_that_had_hit_it(tmp_path, scheduler):
    def run(limit):
        executor = SimulatedExecutor(2, checkpoint_every=1)
        return simulate(
            tmp_path, scheduler, executor=executor, num_samples=6, stop={STEPS: limit}, resume=True
        )

    before, after = run(6), run(12)
    assert len(after.events(TrialReopened)) == before.steps.count(6) > 0
    assert max(after.steps) == 12 and 6 not in after.steps
    assert scheduler["type"] == "median" or len(after.clones) > len(before.clones)


@pytest.mark.parametrize("scheduler", [{"type": "asha", "promote": True}, {"type": "hyperband"}], ids=str)
def test_a_run_in_slices_of_time_ends_as_an_unbroken_one(tmp_path, scheduler):
    def run(name, **options):
        described = {**scheduler, "max_t": 9, "reduction_factor": 3}
        executor = SimulatedExecutor(checkpoint_every=1)
        return simulate(
            tmp_path, described, executor=executor, num_samples=17, name=name, resume=True, **options
        )

    for budget in (5, 12, 20):
        run("sliced", time_budget_s=budget)
    assert run("sliced").steps == run("whole").steps


POPULATION = {"time_attr": STEPS, "perturbation_interval": 2}
HYPERBAND = {"type": "hyperband", "max_t": 4, "reduction_factor": 2}
SYNCHRONOUS_PBT = {
    "type": "pbt",
    **POPULATION,
    "hyperparam_mutations": {"x": tune.uniform(0, 1)},
    "synch": True,
}
PAUSING = {
    "asha": {"type": "asha", "max_t": 4, "reduction_factor": 2, "promote": True},
    "hyperband": HYPERBAND,
    "median": {"type": "median", "grace_period": 1, "min_samples_required": 1, "hard_stop": False},
    "pbt": {**SYNCHRONOUS_PBT, "synch": False},
    "synchronous pbt": SYNCHRONOUS_PBT,
    "pb2": {"type": "pb2", **POPULATION, "hyperparam_bounds": {"x": [0, 1]}},
}


def small_run(folder, scheduler, **options):
    options = {"num_samples": 4, "stop": {STEPS: 6}, "resume": True, "workers": 2, **options}
    return simulate(folder, scheduler, crossing_curve, **options)


@pytest.mark.parametrize("checkpoint_every", [None, 2])
@pytest.mark.parametrize("scheduler", [HYPERBAND, SYNCHRONOUS_PBT], ids=lambda it: it["type"])
def test_with_barriers_no_crash_or_failure_changes_the_outcome(tmp_path, scheduler, checkpoint_every):
    def outcome(**cluster):
        executor = SimulatedExecutor(2, stragglers=1.0, checkpoint_every=checkpoint_every, **cluster)
        run = small_run(tmp_path, scheduler, executor=executor, max_failures=100)
        return [(trial.config, trial.stop_reason) for trial in run.trials]

    expected, journal = outcome(), tmp_path / "run" / "journal.jsonl"
    lines = journal.read_bytes().splitlines(keepends=True)
    for kept in range(1, len(lines)):
        journal.write_bytes(b"".join(lines[:kept]))
        assert outcome(failure_rate=0.1 * (kept % 2), seed=kept) == expected


@pytest.mark.parametrize("scheduler", PAUSING.values(), ids=PAUSING)
def test_a_repaired_journal_resumes_whichever_record_it_lost(tmp_path, scheduler):
    def resume():
        return tune.run(
            SimulatedTrainable(crossing_curve),
            config={"x": tune.uniform(0, 1)},
            metric="loss",
            mode="min",
            scheduler=scheduler,
            num_samples=4,
            stop={STEPS: 6},
            executor=SimulatedExecutor(2),
            storage_path=str(tmp_path),
            name="run",
            resume=True,
            seed=0,
            loggers=[],
            verbose=0,
            raise_on_failed_trial=False,
        )

    resume()
    journal = tmp_path / "run" / "journal.jsonl"
    lines = journal.read_bytes().splitlines(keepends=True)
    lines = lines[: len(lines) * 3 // 4]
    for lost in range(2, len(lines)):
        journal.write_bytes(b"".join([*lines[:lost], b"damaged\n", *lines[lost + 1 :]]))
        repair(existing_folder(journal))
        analysis = resume()
        assert [trial.is_finished for trial in analysis.trials] == [True] * 4
        assert analysis.pbt_schedule()["step"][0] == 0


@pytest.mark.parametrize("scheduler", PAUSING.values(), ids=PAUSING)
def test_a_searcher_that_models_or_holds_back_still_fills_every_bracket_and_population(tmp_path, scheduler):
    searchers = {"bohb": "bohb", "batches": ConcurrencyLimiter(BasicVariantGenerator(), 2, batch=True)}
    for name, searcher in searchers.items():
        run = small_run(tmp_path, scheduler, search_alg=searcher, name=name, num_samples=9, workers=3)
        assert len(run.trials) == 9 and max(run.steps) == scheduler.get("max_t", 6)
