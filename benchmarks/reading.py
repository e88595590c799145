"""Whether commands and the dashboard slow down as results pile up.

python benchmarks/reading.py [--keep FOLDER] [--rounds 5] [--no-browser]

The dashboard needs chromium-headless-shell and chromedriver. A kept folder serves later runs too.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time

from dashboard import tune_server, visit

import tune
from tune.testing import SimulatedExecutor, SimulatedTrainable

SIZES = [(1000, 1000), (1000, 10), (10, 1000)]
"""Trials, and results of each: a million, and ten thousand in two ways."""
GOAL = {"config": {"x": tune.uniform(0, 1), "y": tune.uniform(0, 1)}, "metric": "loss", "mode": "min"}


def store(folder, trials, steps):
    """The real driver writes it, with trials that take no time. The scheduler watches, and stops none."""
    path = f"{folder}/{trials}x{steps}"
    if not os.path.exists(path):
        tune.run(
            SimulatedTrainable(lambda config, step, _: {"loss": 1 + config["x"] + config["y"] / step}),
            **GOAL,
            num_samples=trials,
            scheduler={"type": "auto", "max_t": steps, "grace_period": steps - 1},
            name=os.path.basename(path),
            storage_path=folder,
            executor=SimulatedExecutor(cpus=8),
            loggers=[],
            seed=0,
            verbose=0,
        )
    return path


def command(*words):
    def seconds(path):
        began = time.perf_counter()
        subprocess.run([sys.executable, "-m", "tune", *words, path], check=True, capture_output=True)
        return [time.perf_counter() - began]

    return seconds


def first_view(path):
    """A new server, which has read nothing, and a new browser."""
    best = str(tune.ExperimentAnalysis(path).best_result["loss"])[:4]
    with tune_server(os.path.dirname(path)) as server:
        return visit(f"{server['link']}&experiment={os.path.basename(path)}", best)


def compare(titles, measure, paths, rounds):
    found = [[measure(path) for path in paths] for _ in range(rounds)]
    for place, title in enumerate(titles):
        large, *small = (statistics.median(run[place] for run in runs) for runs in zip(*found, strict=True))
        cells = [f"{large:.2f} s", *(f"{each:.2f} s | {large / each:.2f}" for each in small)]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-browser", action="store_true")
    arguments = parser.parse_args()
    for folder in ("", "schedulers", "search"):
        compileall.compile_dir(os.path.join(tune.__path__[0], folder), quiet=2)
    with tempfile.TemporaryDirectory() as temporary:
        paths = [store(os.path.abspath(arguments.keep or temporary), *size) for size in SIZES]
        os.sync()
        large, *small = (f"{trials:,} trials of {steps:,} results" for trials, steps in SIZES)
        print(f"| | {large} | " + " | ".join(f"{each} | ratio" for each in small) + " |")
        for name in ("status", "best"):
            compare([f"`tune {name}`"], command(name), paths, arguments.rounds)
        if not arguments.no_browser:
            compare(["first view: the best score", "first view: a plot"], first_view, paths, arguments.rounds)
        for searcher in ("random", "auto"):
            for path in paths:
                tune.open_experiment(path, search_alg=searcher, num_samples=10**6)
            compare([f"`tune ask`, {searcher} search"], command("ask"), paths, arguments.rounds)


if __name__ == "__main__":
    main()
