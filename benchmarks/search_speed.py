"""The CPU time that searching and scheduling take."""

import time

import numpy as np
from search_problems import FUNCTIONS, Axis, Function, drawn, table
from search_runs import tuner


def suggestion_time(name, problem, history, timed=48):
    """CPU seconds for an ask and a tell, once the tuner has `history` random trials."""
    search, generator = tuner(name, problem.axes, seed=0), np.random.default_rng(0)
    for _ in range(history):
        x = drawn(problem, generator)
        search.add(x, problem.loss(x))
    for number in range(-4, timed):  # The first few take in the history.
        if number == 0:
            start = time.process_time()
        trial, x = search.ask()
        search.tell(trial, problem.loss(x))
    return (time.process_time() - start) / timed


def suggestion_times():
    problems = [table("hpolib", "protein_structure"), Function(*FUNCTIONS[0], 0), Function(*FUNCTIONS[-2], 0)]
    yield "tuner", *(problem.name for problem in problems)
    for name in ("auto", "tpe", "optuna-tpe"):
        times = [[suggestion_time(name, each, history) for history in (1_000, 10_000)] for each in problems]
        yield name, *(" / ".join(f"{seconds * 1000:.1f}" for seconds in pair) for pair in times)


def _trial_times(parameters, trials, steps=50):
    """For each trial of a real search: the CPU seconds of all calls, and of the slowest decision."""
    search = tuner("auto+auto", [Axis("float", 0, 1)] * parameters, seed=0, epochs=steps)
    generator = np.random.default_rng(0)
    optimum = generator.uniform(0.1, 0.9, parameters)
    for _ in range(trials):
        start = time.process_time()
        trial, x = search.ask()
        curve = np.mean((x - optimum) ** 2) + 0.1 * np.arange(1, steps + 1) ** -(0.5 + x[0])
        curve += generator.normal(0, 0.001, steps)
        slowest = 0.0
        for step, loss in enumerate(curve[:-1].tolist(), start=1):
            before = time.process_time()
            goes_on = search.goes_on(trial, step, loss)
            slowest = max(slowest, time.process_time() - before)
            if not goes_on:
                break
        else:
            search.tell(trial, float(curve[-1]))
        yield time.process_time() - start, slowest


def trial_times():
    yield "parameters", "trials", "a trial", "of the last 100", "a trial's slowest decision"
    for parameters, trials in [(10, 100), (10, 2000), (200, 250)]:
        whole, slowest = 1000 * np.array(list(_trial_times(parameters, trials))).T
        yield parameters, trials, *(f"{each.mean():.1f}" for each in (whole, whole[-100:], slowest[-100:]))
