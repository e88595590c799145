"""How ASHA and HyperBand scale with workers and with trials. docs/performance.md has the figures.

python benchmarks/scaling.py
"""

import gc
import itertools
import math
import random
import statistics
import sys
import tempfile
import time
from collections import Counter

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
TIMED_TRIALS, BATCH = 500, 25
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


def timed_run(scheduler, untimed_trials):
    """Drives a scheduler as one worker would. Yields its CPU seconds and decisions for each timed trial.

    Trials report at rungs only, so every decision has to rank.
    """
    context = plugins.RunContext(space=Space({}), objectives=(plugins.Objective("loss", "min"),))
    state, rng, spent = ExperimentState("", context.objectives), random.Random(0), Counter()
    scheduler.setup(context)

    def call(name, *arguments):
        method = getattr(scheduler, name)
        if len(state.trials) <= untimed_trials:
            return method(*arguments)
        idle, start = time.process_time(), time.process_time()
        answer = method(*arguments)
        spent["seconds"] += time.process_time() - start - (start - idle)  # Less the cost of the clock itself.
        spent[name] += 1
        return answer

    def happen(kind, *fields, **named):
        event = kind(0.0, trial_id, *fields, **named)
        call("observe", event, state.apply(event))

    while True:
        work = call("next_work", True)
        trial_id = work.trial_id if isinstance(work, Resume) else trial_id_for(len(state.trials))
        if not isinstance(work, Resume):
            if spent:
                yield spent["seconds"], spent["decide"]
            spent.clear()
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
    """CPU microseconds a decision, with the scheduler's bookkeeping, over the last trials up to each size.

    The runs take turns on the clock, so that a busy moment of the machine slows all sizes alike.
    """
    runs = [timed_run(make(), size - TIMED_TRIALS) for size in SIZES]
    costs = [[] for _ in SIZES]
    for _ in range(TIMED_TRIALS // BATCH):
        for run, batches in zip(runs, costs, strict=True):
            seconds, decisions = map(sum, zip(*itertools.islice(run, BATCH), strict=True))
            batches.append(1e6 * seconds / decisions)
    return [statistics.median(batches) for batches in costs]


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
