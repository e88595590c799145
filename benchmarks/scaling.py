"""How ASHA and HyperBand scale with workers and with trials. docs/schedulers.md has the figures.

python benchmarks/scaling.py
"""

import gc
import math
import random
import statistics
import sys
import tempfile
import time

import tune
from tune import plugins
from tune.core.seeds import derive_unit
from tune.core.state import ExperimentState, full_result, trial_id_for
from tune.core.trial import StopReason
from tune.schedulers import ASHAScheduler, Decision, HyperBandScheduler, Resume
from tune.space.space import Space
from tune.testing import SimulatedExecutor, SimulatedTrainable, read_events

MAX_T = 81
TRIALS_BY_WORKERS = {1: 143, 25: 5 * 143, 500: 35 * 143}
"""Whole rounds of HyperBand's five brackets, which take 143 trials."""
SIZES = (1_000, 10_000, 100_000)
SCHEDULERS = {
    "ASHA, stopping": lambda: ASHAScheduler(max_t=MAX_T, reduction_factor=3),
    "ASHA, promoting": lambda: ASHAScheduler(max_t=MAX_T, reduction_factor=3, promote=True),
    "HyperBand": lambda: HyperBandScheduler(max_t=MAX_T, reduction_factor=3),
}


@SimulatedTrainable
def learning_curve(config, step, previous):
    """Falls towards `x`, with noise that fades, so that early ranks are only partly right."""
    return {"loss": config["x"] + (1 + derive_unit(0, "noise", config["x"], step)) / math.sqrt(step)}


def simulate(scheduler, workers, trials):
    """The share of workers' time spent training until the last trial is created; then times and size."""
    with tempfile.TemporaryDirectory() as folder:
        analysis = tune.run(
            learning_curve,
            config={"x": tune.uniform(0, 1)},
            metric="loss",
            mode="min",
            num_samples=trials,
            scheduler=scheduler,
            executor=SimulatedExecutor(workers, stragglers=1.0, failure_rate=0.001),
            max_failures=100,
            seed=0,
            storage_path=folder,
            loggers=[],
            verbose=0,
        )
        events = [event for event, _ in read_events(analysis.experiment_path)]
    last_created = max(event.time for event in events if isinstance(event, plugins.TrialCreated))
    results = [event for event in events if isinstance(event, plugins.Reported)]
    trained = sum(max(min(it.time, last_created) - (it.time - it.seconds), 0) for it in results)
    first_full = next(it.time for it in results if it.stop_reason is StopReason.MAX_T)
    return trained / (workers * last_created), first_full, events[-1].time, len(results)


def calls_of_a_run(scheduler, context):
    """For each new trial on one worker, the calls to the scheduler that came since the last one.

    Trials report at rungs only, so every decision has to rank.
    """
    state, rng, calls = ExperimentState("", context.objectives), random.Random(0), []
    scheduler.setup(context)

    def call(name, *arguments):
        calls.append((name, arguments))
        return getattr(scheduler, name)(*arguments)

    def happen(kind, *fields, **named):
        event = kind(0.0, trial_id, *fields, **named)
        call("observe", event, state.apply(event))

    while True:
        work = call("next_work", True)
        trial_id = work.trial_id if isinstance(work, Resume) else trial_id_for(len(state.trials))
        if not isinstance(work, Resume):
            yield calls[:]
            calls.clear()
            happen(plugins.TrialCreated, {}, 0, 0, {})
        happen(plugins.TrialStarted, 1)
        decision = Decision.CONTINUE
        while decision is Decision.CONTINUE:
            trial = state[trial_id]
            index = trial.progress.results
            report = (1, index, {"loss": rng.random(), "training_iteration": 3**index}, 1.0)
            result = full_result(trial, plugins.Reported(0.0, trial_id, *report))
            decision = Decision.STOP if 3**index >= MAX_T else call("decide", trial, result)
            happen(plugins.Reported, *report, decision=decision)
        if decision is Decision.PAUSE:
            happen(plugins.TrialPaused)
        else:
            happen(plugins.TrialEnded, StopReason.SCHEDULER)


def decision_costs(make):
    """CPU microseconds a decision, with all the scheduler's bookkeeping, over the 500 trials up to each size.

    One scheduler drives the run, and a twin repeats its calls on the clock, so nothing else is timed.
    """
    context = plugins.RunContext(space=Space({}), objectives=(plugins.Objective("loss", "min"),))
    run, twin, batches, costs = calls_of_a_run(make(), context), make(), [], []
    twin.setup(context)
    for trials in range(100, SIZES[-1] + 1, 100):
        calls = [(getattr(twin, name), arguments) for _ in range(100) for name, arguments in next(run)]
        start = time.process_time()
        for method, arguments in calls:
            method(*arguments)
        spent = time.process_time() - start
        batches.append(1e6 * spent / sum(method.__name__ == "decide" for method, _ in calls))
        if trials in SIZES:
            costs.append(statistics.median(batches[-5:]))
    return costs


def main():
    started, missed = time.perf_counter(), []
    print("scheduler        workers  trials  results    busy  first at max_t  all done  (virtual seconds)")
    for name, make in SCHEDULERS.items():
        for workers, trials in TRIALS_BY_WORKERS.items():
            busy, first_full, end, results = simulate(make(), workers, trials)
            print(f"{name:16} {workers:7} {trials:7} {results:8} {busy:7.1%} {first_full:15.0f} {end:9.0f}")
            if name.startswith("ASHA") and workers == 500 and busy < 0.95:
                missed.append(f"{name} kept under 95% of 500 workers busy")

    gc.disable()  # Its pauses grow with the heap, and would be charged to whichever call they fall in.
    allowed = math.log(SIZES[-1]) / math.log(SIZES[0])
    print(f"\nCPU µs a decision at {SIZES} trials (log n: {allowed:.2f} times)")
    for name in list(SCHEDULERS)[:2]:
        costs = decision_costs(SCHEDULERS[name])
        print(f"{name:16}", *(f"{cost:7.1f}" for cost in costs), f"  grows {costs[-1] / costs[0]:.2f} times")
        if costs[-1] / costs[0] > allowed:
            missed.append(f"the cost of a decision of {name} grew faster than log n")

    elapsed = time.perf_counter() - started
    print(f"\n{elapsed:.0f} s of real time, {time.process_time():.0f} s of CPU time")
    if elapsed > 60:
        missed.append("it took over a minute")
    return f"Missed: {'; '.join(missed)}." if missed else 0


if __name__ == "__main__":
    sys.exit(main())
