"""What tuning costs beyond the training itself, beside Ray Tune, Optuna and Rustuna in the same run.

python benchmarks/overhead.py [PART ...] [--rounds N]

Each figure is the median of five rounds, in which tune and the peer take turns to go first.
Without a part, the first five run.
"""

import argparse
import compileall
import heapq
import importlib.util
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from loopback import loopback_environment

import tune
from tune.executors import LocalExecutor

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent / "examples"


def timed(*arguments):
    """Seconds for a whole Python process."""
    with loopback_environment() as environment:
        os.sync()
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True
        )
        seconds = time.perf_counter() - began
    if done.returncode:
        sys.exit(f"{arguments} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return seconds


def script_seconds(name, trials, steps=1):
    return timed(HERE / "overhead_workloads.py", name, trials, steps, tempfile.mkdtemp())


def trial_rate(name, trials):
    """Without start-up, which is taken to be the time of a two-trial run."""
    return (trials - 2) / (script_seconds(name, trials) - script_seconds(name, 2))


def result_rate(name, steps):
    """Of four trials, less the time that they take with one step each."""
    return 4 * (steps - 1) / (script_seconds(name, 4, steps) - script_seconds(name, 4))


def compare(title, measure, sizes, rounds, unit="/s"):
    """Prints the median of `measure(name, size)` for each name, and the first one's speed against it."""
    figures = {name: [] for name in sizes}
    for number in range(rounds):
        for name in reversed(sizes) if number % 2 else sizes:
            figures[name].append(measure(name, sizes[name]))

    def speed(ours, theirs):
        return ours / theirs if unit == "/s" else theirs / ours

    print(f"{title}, medians of {rounds}")
    first, ours = next(iter(figures.items()))
    for name, values in figures.items():
        line = f"  {name:22}{rounded(statistics.median(values)):>8}{unit}"
        if name != first:
            ratio = speed(statistics.median(ours), statistics.median(values))
            each = sorted(map(speed, ours, values))
            line += f"   {first}: {rounded(ratio)} times its speed"
            line += f" ({rounded(each[0])} to {rounded(each[-1])} by round)"
        print(line)


def rounded(number):
    return f"{number:,.0f}" if number >= 100 else f"{number:#.3g}"


def digits(rounds, peer="Optuna"):
    """The digits demo, timed whole, against Optuna in two forked processes."""
    epochs_per_step = runpy.run_path(str(EXAMPLES / "digits.py"))["EPOCHS_PER_STEP"]
    plan = []

    def seconds(name, _):
        folder = tempfile.mkdtemp()
        if name == peer:
            Path(folder, "plan.json").write_text(json.dumps(plan))
            return timed(HERE / "overhead_digits.py", peer, f"{folder}/plan.json", folder)
        taken = timed(
            *("-m", "tune", "run", EXAMPLES / "digits.yaml", f"--set=storage_path={folder}"),
            # The peer is handed the configs and stops of our latest run, so ours are not modelled either.
            "--set=search_alg=random",
            "--scheduler={type: asha, max_t: 18, grace_period: 2, reduction_factor: 3}",
        )
        plan[:] = [
            (trial.config, trial.last_result["training_iteration"], epochs_per_step)
            for trial in tune.ExperimentAnalysis(f"{folder}/digits").trials
        ]
        return taken

    compare("The digits demo", seconds, {"tune": None, peer: None}, rounds, " s")
    print(f"  {len(plan)} trials, {sum(steps * epochs for _, steps, epochs in plan)} epochs")


def script(rounds):
    """A whole script of 8 trials, against Optuna's journal file."""
    compare("A whole script of 8 trials", script_seconds, {"tune": 8, "Optuna": 8}, rounds, " s")


def new(rounds):
    """Trials a second with a new process each, against Ray Tune. It takes about five minutes."""
    compare("Trials, a new process each", trial_rate, {"tune": 1000, "Ray Tune": 14}, rounds)


def reused(rounds):
    """Trials a second with reused processes, with all logs and with none, against Optuna."""
    sizes = {"tune, reuse": 4000, "Optuna": 1000, "tune, reuse, no logs": 4000}
    compare("Trials, reused processes", trial_rate, sizes, rounds)


def results(rounds):
    """Results a second, against Optuna."""
    compare("Results", result_rate, {"tune": 10_000, "Optuna": 1000}, rounds)


def variants(rounds):
    """Trials a second with scikit-learn imported. The floor, and Rustuna if it is there."""
    compare("Trials, a new process each", trial_rate, {"tune": 1000, "tune, scikit-learn": 500}, rounds)
    sizes = {"tune, reuse": 4000, "floor": 40_000}
    if importlib.util.find_spec("rustuna"):
        sizes["Rustuna"] = 2000
    compare("Trials, reused processes", trial_rate, sizes, rounds)
    compare("Results", result_rate, {"tune": 10_000, "floor": 10_000}, rounds)


def ray(rounds):
    """The other rows against Ray Tune. A round takes about three minutes."""
    compare("A whole script of 8 trials", script_seconds, {"tune": 8, "Ray Tune": 8}, rounds, " s")
    compare("Trials, reused processes", trial_rate, {"tune, reuse": 4000, "Ray Tune, reuse": 200}, rounds)
    compare("Results", result_rate, {"tune": 10_000, "Ray Tune, reuse": 500}, rounds)
    digits(rounds, "Ray Tune")


def sleeper(config):
    for step in range(1, 21):
        time.sleep(0.1)
        tune.report({"loss": config["x"] + 1 / step})


def slots(_):
    """How busy 64 slots are kept, in one run."""
    for reuse_actors in (False, True):
        fill_slots(reuse_actors)


def fill_slots(reuse_actors, count=64, trials=1000):
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        analysis = tune.run(
            sleeper,
            config={"x": tune.uniform(0, 1)},
            metric="loss",
            mode="min",
            num_samples=trials,
            seed=0,
            scheduler={"type": "asha", "max_t": 20},
            executor=LocalExecutor(cpus=count),
            storage_path=folder,
            reuse_actors=reuse_actors,
            verbose=0,
        )
        seconds = time.perf_counter() - began
    # The same trials in the same order, with nothing but their sleeping.
    free_at = [0.0] * count
    for trial in analysis.trials:
        heapq.heapreplace(free_at, free_at[0] + 0.1 * trial.last_result["training_iteration"])
    print(
        f"{count} slots, {trials} sleeping trials, ASHA, {reuse_actors=}: "
        f"{seconds:.2f} s, {max(free_at) / seconds:.0%} of ideal"
    )


def cluster(_):
    """Both tuners on one Ray cluster, in one run."""
    if status := subprocess.run([sys.executable, HERE / "cluster.py", "ray"]).returncode:
        sys.exit(status)


def main():
    usual = [digits, script, new, reused, results]
    parts = {part.__name__: part for part in (*usual, variants, ray, slots, cluster)}
    parser = argparse.ArgumentParser(
        usage=argparse.SUPPRESS,
        description=__doc__,
        epilog="\n".join(f"{name:10}{part.__doc__}" for name, part in parts.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--rounds", type=int, default=5, metavar="N")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not set(arguments.parts) <= set(parts):
        sys.exit(parser.format_help())
    chosen = [parts[name] for name in arguments.parts] or usual
    sys.stdout.reconfigure(line_buffering=True)
    # Without bytecode Ray starts three times slower, which would flatter us.
    peers = ["optuna", "ray"] if {new, ray, cluster} & set(chosen) else ["optuna"]
    for package in ("tune", "tune.schedulers", "tune.search", *peers):
        compileall.compile_dir(importlib.util.find_spec(package).submodule_search_locations[0], quiet=2)
    # Nothing is deleted between runs: ext4 can be slow to create files for a minute after many have gone.
    with tempfile.TemporaryDirectory() as tempfile.tempdir:
        for part in chosen:
            part(arguments.rounds)


if __name__ == "__main__":
    main()
