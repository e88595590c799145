import math
import statistics
import threading

import msgspec
import pytest
from scheduler_helpers import simulate

import tune
from tune.core.errors import ConfigError
from tune.executors.base import Capacity
from tune.plugins import CheckpointDeleted, Reported, RunEnded, TrialInterrupted, TrialPaused, TrialStarted
from tune.storage.records import header_line, to_line
from tune.testing import SimulatedExecutor, SimulatedTrainable, check_invariants

STEPS = "training_iteration"


def test_the_clock_counts_steps_and_starts(tmp_path):
    executor = SimulatedExecutor(2, step_time=lambda config: 3600 * config["x"], startup_time=60)
    run = simulate(
        tmp_path, None, executor=executor, config={"x": tune.grid_search([1, 5, 2])}, stop={STEPS: 2}
    )
    assert [event.time for event in run.events(TrialStarted)] == [0, 0, 60 + 2 * 3600]
    assert run.events(RunEnded)[0].time == 60 + 10 * 3600
    assert run.trials[1].last_result["time_total_s"] == 10 * 3600
    assert not list((tmp_path / "run").glob("trial_*"))


def test_an_executor_is_known_by_what_it_does_and_not_by_its_name(tmp_path):
    class Growing(SimulatedExecutor):
        is_on_this_machine = False

        def capacity(self, resources):
            return Capacity(1, "until a node joins")

    executor = Growing(2, checkpoint_every=1)
    options = {"num_samples": 2, "stop": {STEPS: 2}, "metric": "loss", "mode": "min", "verbose": 0}
    trainable = SimulatedTrainable(lambda config, step, previous: {"loss": 1})
    analysis = tune.run(trainable, executor=executor, storage_path=tmp_path, loggers=[], **options)
    check_invariants(analysis.experiment_path, has_files=False)
    assert not analysis.view.run.is_on_this_machine
    assert analysis.best_checkpoint is not None


def test_resources_limit_how_many_run(tmp_path):
    executor = SimulatedExecutor(cpus=16, gpus=2)
    run = simulate(
        tmp_path, None, executor=executor, num_samples=9, resources_per_trial={"gpu": 1 / 3}, stop={STEPS: 1}
    )
    assert [event.time for event in run.events(TrialStarted)] == [0] * 6 + [1] * 3
    with pytest.raises(ConfigError, match=r"SimulatedExecutor\(gpus=3\)"):
        simulate(tmp_path, None, executor=executor, resources_per_trial={"gpu": 3})


def test_stragglers_and_failures_come_at_the_rates_asked_for(tmp_path):
    executor = SimulatedExecutor(50, stragglers=2.0, failure_rate=0.2, checkpoint_every=1)
    run = simulate(tmp_path, None, executor=executor, num_samples=400, stop={STEPS: 1}, max_failures=100)
    assert statistics.mean(event.seconds for event in run.events(Reported)) == pytest.approx(
        1 + 2 * 0.798, rel=0.1
    )
    assert len(run.events(TrialInterrupted)) == pytest.approx(100, abs=30)


def test_a_fault_in_the_model_fails_its_trial(tmp_path):
    run = simulate(tmp_path, None, lambda config, step, previous: 0.5, raise_on_failed_trial=False)
    assert "returns a dict" in run.trials[0].error


def test_with_nothing_running_it_waits_to_be_woken_and_its_clock_stands_still():
    executor, order = SimulatedExecutor(), []
    waker = threading.Timer(0.05, lambda: (order.append("wake"), executor.wake()))
    waker.start()
    executor.poll(math.inf, handle=None)
    order.append("return")
    waker.join()
    assert (order, executor.now()) == (["wake", "return"], 0)


@pytest.mark.parametrize("settings", [{"cpus": -1}, {"failure_rate": 2}, {"step_time": "1s"}])
def test_bad_settings_are_refused_by_name(settings):
    with pytest.raises(ConfigError, match=next(iter(settings))):
        SimulatedExecutor(**settings)


def one_worker_only(events):
    return [msgspec.structs.replace(events[0], parallelism=1), *events[1:]]


def deletes_a_paused_trials_checkpoint(events):
    at, pause = next((at, event) for at, event in enumerate(events) if isinstance(event, TrialPaused))
    return [*events[: at + 1], CheckpointDeleted(0, pause.trial_id, f"{pause.trial_id}/checkpoint_000000")]


def without(kind):
    return lambda events: [event for event in events if type(event).__name__ != kind]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (one_worker_only, "more trials run at once"),
        (deletes_a_paused_trials_checkpoint, "would go on from was deleted"),
        (without("CheckpointSaved"), "work that no checkpoint holds"),
        (without("TrialPaused"), "cannot happen to a trial that is RUNNING"),
        (without("TrialEnded"), "is still"),
        (without("RunEnded"), "never ended"),
    ],
)
def test_the_invariant_check_finds_what_is_wrong(tmp_path, damage, message):
    run = simulate(tmp_path, {"type": "hyperband", "max_t": 3}, workers=3, num_samples=3)
    lines = [to_line(event, None) for event in damage([event for event, _ in run.history])]
    (tmp_path / "run" / "journal.jsonl").write_bytes(header_line() + b"".join(lines))
    with pytest.raises(AssertionError, match=message):
        check_invariants(tmp_path / "run", has_files=False)


def test_real_trainables_and_simulated_ones_do_not_mix(tmp_path):
    options = {"storage_path": str(tmp_path), "verbose": 0}
    with pytest.raises(ConfigError, match="runs no real training"):
        tune.run(lambda config: 1, executor=SimulatedExecutor(), **options)
    with pytest.raises(tune.TuneError, match="only a simulation"):
        tune.run(SimulatedTrainable(lambda config, step, previous: None), executor="inline", **options)


def test_a_simulation_that_lasts_shows_other_hosts_that_it_is_alive(tmp_path, wait_for):
    def model(config, step, previous):
        (claim,) = (tmp_path / "run" / ".claims").iterdir()
        staked = claim.read_bytes()
        wait_for(lambda: claim.read_bytes() != staked)
        return {"loss": 0, "done": True}

    assert simulate(tmp_path, None, model).steps == [1]
