"""The verdict and importance against a known truth. docs/performance.md has the figures.

python benchmarks/findings.py [verdict | baseline | importance] [--runs N]
"""

import argparse
import contextlib
import functools
import math
import random
import tempfile
import warnings

import numpy as np
from scipy.stats import rankdata

import tune
from tune.core.ranking import Objective
from tune.models.comparison import half_widths
from tune.space.space import Space
from tune.testing import SimulatedExecutor, SimulatedTrainable
from tune.views.verdict import Finalist, Verdict

NOISES = {
    "normal": lambda draw: draw.gauss(0, 1),
    "skewed": lambda draw: draw.expovariate(1) - 1,
    "heavy-tailed": lambda draw: draw.gauss(0, 1) / math.sqrt(draw.gammavariate(1.5, 2)),
    "whole numbers": lambda draw: round(draw.gauss(0, 1)),
}
VERDICT_CASES = {
    "3 equal finalists": {},
    "a seed moves all alike": {"shared": 2},
    "one 5 times as noisy": {"spreads": (5, 1, 1)},
    "skewed noise": {"noise": "skewed"},
    "heavy-tailed noise": {"noise": "heavy-tailed"},
    "scores in whole numbers": {"noise": "whole numbers"},
    "2 seeds": {"repeats": 2},
    "10 finalists": {"means": (0,) * 10},
    "5 finalists, two of them noisy": {"means": (0,) * 5, "spreads": (5, 5, 1, 1, 1)},
    "one ahead by 2 deviations": {"means": (0, 2, 2)},
    "one ahead by 3 deviations": {"means": (0, 3, 3)},
    "one ahead by 2, on 10 seeds": {"means": (0, 2, 2), "repeats": 10},
}


BASELINE_CASES = {
    "3 finalists that equal the baseline": {},
    "a seed moves all alike": {"shared": 2},
    "the baseline 5 times as noisy": {"spreads": (5, 1, 1, 1)},
    "the baseline without noise": {"spreads": (0, 1, 1, 1)},
    "one finalist 5 times as noisy": {"spreads": (1, 5, 1, 1)},
    "skewed noise": {"noise": "skewed"},
    "heavy-tailed noise": {"noise": "heavy-tailed"},
    "2 seeds, the baseline 5 times as noisy": {"repeats": 2, "spreads": (5, 1, 1, 1)},
    "10 finalists, the baseline without noise": {"means": (0,) * 11, "spreads": (0, *[1] * 10)},
    "all ahead by 2 deviations": {"means": (2, 0, 0, 0)},
    "all ahead by 3 deviations": {"means": (3, 0, 0, 0)},
}


def drawn_verdicts(runs, means, spreads=None, shared=0, noise="normal", repeats=5, has_baseline=False):
    """Each finalist's trial is its number. Number 0 is the baseline, if there is one."""
    draw = random.Random(0)
    for _ in range(runs):
        luck = [shared * draw.gauss(0, 1) for _ in range(repeats)]
        scores = [
            {seed: mean + luck[seed] + spread * NOISES[noise](draw) for seed in range(repeats)}
            for mean, spread in zip(means, spreads or [1] * len(means), strict=True)
        ]
        finalists = [
            Finalist(number, 0.0, True, each, 0, 0, [], is_baseline=has_baseline and number == 0)
            for number, each in enumerate(scores)
        ]
        yield Verdict(Objective("loss", "min"), finalists, repeats, None)


def verdict_rates(runs, means=(0, 0, 0), **case):
    """How often the winner's interval holds its mean, all are tied, and the first alone wins."""
    covered, tied, alone = 0, 0, 0
    for verdict in drawn_verdicts(runs, means, **case):
        (low, high), winner = verdict.intervals[0], verdict.winner.trial
        covered += low <= means[winner] <= high
        tied += all(verdict.tied)
        alone += winner == 0 and sum(verdict.tied) == 1
    return covered / runs, tied / runs, alone / runs


def gain_rates(runs, means=(0, 0, 0, 0), **case):
    """How often the best tuned config's interval holds its true gain, and a plain paired t interval does.

    Also how often tuning is said to have beaten the baseline.
    """
    rows = []
    for verdict in drawn_verdicts(runs, means, has_baseline=True, **case):
        place = int(verdict.finalists[0].is_baseline)
        gains = verdict.gains[place]
        truth = means[0] - means[verdict.finalists[place].trial]
        low, high = verdict.gain_intervals[place]
        plain_holds = abs((low + high) / 2 - truth) <= half_widths([gains])[0]
        rows.append((low <= truth <= high, plain_holds, low > 0))
    return np.mean(rows, axis=0)


def noisy_line(config):
    noise = random.Random(f"{tune.get_context().seed} {config['x']}").gauss(0, 1)
    return {"loss": config["slope"] * config["x"] + noise}


def whole_run_rates(runs, slope):
    """The same through `tune.run`, and how far the search's score and the verdict's lie below the truth."""
    rows = []
    for seed in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            config = {"x": tune.uniform(0, 1), "slope": slope}
            analysis = tune.run(
                noisy_line,
                config=config,
                num_samples=30,
                confirm=True,
                executor="inline",
                **quiet(folder, seed),
            )
        verdict = analysis.verdict
        best, truth = verdict.iloc[0], slope * analysis.best_config["x"]
        covered, tied = best["low"] <= truth <= best["high"], verdict["tied_with_best"].all()
        rows.append((covered, tied, truth - best["search_score"], truth - best["mean"]))
    return np.mean(rows, axis=0)


def quiet(folder, seed):
    return {
        "metric": "loss",
        "mode": "min",
        "seed": seed,
        "storage_path": folder,
        "verbose": 0,
        "loggers": [],
    }


def network(config):
    """A bowl in the learning rate, with a cliff, an interaction and some smaller effects."""
    rate, width = math.log10(config["lr"]) + 2.5, math.log2(config["width"] / 16) / 5
    cliff = 3 * (rate > 1.2 and config["activation"] == "relu")
    dropout = 3 * (config["dropout"] - 0.3 * width) ** 2
    return 0.2 * rate**2 + 0.4 * (1 - width) + dropout + 0.15 * (config["activation"] == "tanh") + cliff


def optimizers(config):
    optimizer = config["optimizer"]
    own = 0.1 + 0.8 * (0.9 - optimizer["momentum"]) if optimizer["name"] == "sgd" else 0.0
    return 0.15 * (math.log10(config["lr"]) + 2.5) ** 2 + own


DUMMIES = {"dummy": tune.uniform(0, 1), "dummy_choice": tune.choice(list("abcde"))}
RATE = {"lr": tune.loguniform(1e-4, 1e-1)}
PROBLEMS = {
    "network": (
        network,
        {
            **RATE,
            "width": tune.choice([16, 32, 64, 128, 256, 512]),
            "dropout": tune.uniform(0, 0.5),
            "activation": tune.choice(["relu", "tanh", "gelu"]),
            **DUMMIES,
        },
    ),
    "conditional": (
        optimizers,
        {
            **RATE,
            "optimizer": tune.choice(
                [
                    {"name": "sgd", "momentum": tune.uniform(0, 0.9)},
                    {"name": "adam", "dummy": tune.uniform(0, 1)},
                ]
            ),
            **DUMMIES,
        },
    ),
    "nothing matters": (lambda config: 0.0, {**RATE, **DUMMIES}),
}
ASHA = {"scheduler": {"type": "asha", "max_t": 9, "grace_period": 1, "reduction_factor": 3}}
IMPORTANCE_COLUMNS = ("case", "runs", "a dummy is first", "it warns", "hold", "hold 0", "width", "error")
IMPORTANCE_CASES = {
    "random search": ("network", 0.05, {}),
    "random search, ASHA": ("network", 0.05, ASHA),
    "TPE": ("network", 0.05, {"search_alg": "tpe"}),
    "TPE, ASHA": ("network", 0.05, {"search_alg": "tpe", **ASHA}),
    "conditional space, ASHA": ("conditional", 0.05, ASHA),
    "4 times the noise": ("network", 0.2, {}),
    "4 times the noise, ASHA": ("network", 0.2, ASHA),
    "nothing matters": ("nothing matters", 0.05, {}),
}


@contextlib.contextmanager
def simulated(function, space, noise, options, seed):
    """A run on learning curves that end at the function's value, with noise."""
    draw = random.Random(seed)

    def step_of_training(config, step, previous):
        step = step if "scheduler" in options else 9
        luck = previous.get("luck", draw.gauss(0, noise))
        loss = function(config) + luck + (2 + draw.gauss(0, noise)) / step
        return {"loss": loss, "luck": luck, "done": step == 9}

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        yield tune.run(
            SimulatedTrainable(step_of_training),
            config=space,
            executor=SimulatedExecutor(cpus=4),
            **{"num_samples": 50, **options},
            **quiet(folder, seed),
        )


@functools.cache
def true_shares(problem, samples):
    """Total Sobol indices of the noiseless loss's rank, by brute force."""
    function, tree = PROBLEMS[problem]
    space, draw = Space(tree), random.Random(0)
    points, others = (
        [
            {each.name: each.domain.from_unit(draw.random()) for each in space.parameters}
            for _ in range(samples)
        ]
        for _ in range(2)
    )
    losses, totals = [function(space.decode(point)) for point in points], {}
    for name in points[0]:
        moved = [
            function(space.decode({**point, name: other[name]}))
            for point, other in zip(points, others, strict=True)
        ]
        totals[name] = np.var(np.subtract(*rankdata([losses, moved]).reshape(2, -1)))
    return {name: total / (sum(totals.values()) or 1) for name, total in totals.items()}


def judge_importance(analysis, truth):
    """One run's row of `importance_rates`."""
    frame = analysis.importance()
    shares = np.array([truth[name] for name in frame.index])
    is_real, holds = shares > 0, ((frame["low"] <= shares) & (shares <= frame["high"])).to_numpy()
    widths = (frame["high"] - frame["low"]).to_numpy()
    return {
        "dummy first": [not is_real[0]],
        "warns": [not frame.attrs["reliable"]],
        "holds": holds[is_real],
        "holds zero": holds[~is_real],
        "width": widths[is_real],
        "error": [np.abs(frame["importance"] - shares)[is_real].max()] if is_real.any() else [],
    }


def pooled(rows):
    pools = {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}
    return {key: pool.mean() if len(pool) else math.nan for key, pool in pools.items()}


def importance_rates(runs, problem, noise, options, samples=20_000):
    """How often a dummy is first, it warns, and intervals hold; their width; and the largest error."""
    rows = []
    for seed in range(runs):
        with simulated(*PROBLEMS[problem], noise, options, seed) as analysis:
            rows.append(judge_importance(analysis, true_shares(problem, samples)))
    return pooled(rows)


def print_row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def print_importance(name, runs, rates):
    if name == "nothing matters":
        print_row(name, str(runs), "", f"{rates['warns']:.0%}", "", "", "", "")
    else:
        shares = (f"{rates[key]:.1%}" for key in ("dummy first", "warns", "holds", "holds zero"))
        print_row(name, str(runs), *shares, f"{rates['width']:.2f}", f"{rates['error']:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["verdict", "baseline", "importance"])
    parser.add_argument("--runs", type=int, default=200, help="for the main rows; the others follow from it")
    arguments = parser.parse_args()
    if arguments.part in (None, "verdict"):
        print_row("drawn scores", "interval holds the winner's mean", "all tied", "the first wins alone")
        for name, case in VERDICT_CASES.items():
            print_row(name, *(f"{rate:.1%}" for rate in verdict_rates(10 * arguments.runs, **case)))
        print_row(
            "whole runs", "interval holds it", "all tied", "luck in the search's score", "in the verdict's"
        )
        for name, slope in (("30 equal configs", 0), ("30 configs, 3 deviations from best to worst", 3)):
            covered, tied, searched, confirmed = whole_run_rates(arguments.runs, slope)
            print_row(name, f"{covered:.1%}", f"{tied:.1%}", f"{searched:.2f}", f"{confirmed:.2f}")
    if arguments.part in (None, "baseline"):
        print_row("drawn scores", "interval holds the gain", "a plain paired interval does", "tuning wins")
        for name, case in BASELINE_CASES.items():
            print_row(name, *(f"{rate:.1%}" for rate in gain_rates(10 * arguments.runs, **case)))
    if arguments.part in (None, "importance"):
        print_row(*IMPORTANCE_COLUMNS)
        runs = max(arguments.runs // 4, 1)
        for name, case in IMPORTANCE_CASES.items():
            print_importance(name, runs, importance_rates(runs, *case))


if __name__ == "__main__":
    main()
