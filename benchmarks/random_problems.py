"""Importance and advice on random problems with a known truth. docs/performance.md has the figures.

python benchmarks/random_problems.py [importance | advice | ranks] [--runs N]

Each method was chosen on problems with seeds below its first one here, so the figures are for unseen ones.
"""

import argparse
import contextlib
import functools
import math
import random
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from findings import (
    ASHA,
    IMPORTANCE_COLUMNS,
    judge_importance,
    pooled,
    print_importance,
    print_row,
    quiet,
    simulated,
)
from scipy.stats import rankdata

import tune
from tune.analysis.advice import advice_on
from tune.analysis.edges import edge_notes
from tune.testing import SimulatedExecutor, SimulatedTrainable

IMPORTANCE_SEED, ADVICE_SEED = 2000, 1000
_LETTERS = "abcdef"
_EFFECTS = [
    lambda unit, centre: unit,
    lambda unit, centre: (unit - centre) ** 2,
    lambda unit, centre: (unit - centre) ** 2,
    lambda unit, centre: abs(unit - centre),
    lambda unit, centre: np.exp(-5 * unit),
    lambda unit, centre: (unit > centre) + 0.5 * unit,
    lambda unit, centre: np.sin(7 * unit + 6 * centre),
    lambda unit, centre: -np.exp(-((unit - centre) ** 2) / 0.05),
]
_VALLEYS = [
    lambda offset: offset**2,
    abs,
    lambda offset: abs(offset) * (4 if offset > 0 else 1),
    lambda offset: -math.exp(-(offset**2) / 0.3),
]


class Problem(NamedTuple):
    loss: Callable
    space: dict
    truth: dict
    """By parameter."""


def with_known_shares(seed):
    """2 to 10 parameters, of which 2 to 6 matter, alone and together. The loss has a deviation of 1."""
    draw = random.Random(seed)
    count = draw.choice([2, 3, 4, 5, 6, 8, 10])
    real = draw.randint(2, min(count, 6))
    kinds = [draw.choice(["continuous"] * 4 + ["ordered", "unordered"]) for _ in range(count)]
    levels = [draw.randint(2, 6) for _ in range(count)]
    effects = [_effect(draw, kinds[index], levels[index]) for index in range(real)]
    combine = _combination(draw, [math.exp(draw.gauss(0, 0.6)) for _ in effects])

    def losses(units):
        return combine([effect(column) for effect, column in zip(effects, units.T, strict=False)])

    units, redrawn = np.random.default_rng(seed).random((2, 40_000, count))
    base, totals = losses(units), []
    for index in range(count):
        moved = losses(np.where(np.arange(count) == index, redrawn, units))
        totals.append(np.var(np.subtract(*rankdata([base, moved]).reshape(2, -1))))
    options = {
        f"p{index}": {"continuous": [], "ordered": list(range(size)), "unordered": list(_LETTERS[:size])}[
            kind
        ]
        for index, (kind, size) in enumerate(zip(kinds, levels, strict=True))
    }
    deviation = base.std()

    def loss(config):
        row = [
            (each.index(config[name]) + 0.5) / len(each) if each else config[name]
            for name, each in options.items()
        ]
        return float(losses(np.array([row]))[0] / deviation)

    space = {name: tune.choice(each) if each else tune.uniform(0, 1) for name, each in options.items()}
    return Problem(loss, space, dict(zip(space, np.array(totals) / sum(totals), strict=True)))


def _effect(draw, kind, levels):
    """A standardised function of one parameter's place in [0, 1]."""
    table = np.array([draw.gauss(0, 1) for _ in range(levels)])
    centre, shape = draw.uniform(0.1, 0.9), draw.choice(_EFFECTS)

    def raw(units):
        if kind == "unordered":
            return table[(units * levels).astype(int)]
        return shape(units if kind == "continuous" else (np.floor(units * levels) + 0.5) / levels, centre)

    values = raw((np.arange(600) + 0.5) / 600)
    mean, deviation = values.mean(), values.std()
    return lambda units: (raw(units) - mean) / (deviation or 1)


def _combination(draw, weights):
    form = draw.choice(["sum", "sum", "pair", "pair", "worst", "soft"])
    (one, other), strength = draw.sample(range(len(weights)), 2), draw.uniform(0.3, 1)

    def combine(effects):
        terms = np.array(weights)[:, None] * effects
        if form == "pair":
            return terms.sum(0) + strength * terms[one] * terms[other] / max(weights[one], weights[other])
        if form == "worst":
            return terms.max(0) + 0.2 * terms.sum(0)
        return np.logaddexp(0, terms).sum(0) if form == "soft" else terms.sum(0)

    return combine


def with_known_optima(seed):
    """1 to 6 parameters. Each has no effect, or is best inside its range, or beyond one of its edges.

    An optimum inside lies at least 15% of the range from either end.
    """
    draw = random.Random(seed)
    terms, space, truth = {}, {}, {}
    for name in (f"p{index}" for index in range(draw.choice([1, 2, 3, 4, 6]))):
        kind, is_upper = draw.choice(["none", "inside", "edge"]), draw.random() < 0.5
        centre = draw.uniform(0.5, 0.85) if kind == "inside" else draw.uniform(1, 1.4)
        valley, levels = draw.choice(_VALLEYS), draw.choice([0, 0, 0, 4, 6])
        spread = np.std([valley(step / 50 - centre) for step in range(51)])
        weight = 0 if kind == "none" else math.exp(draw.gauss(0, 0.4)) / spread
        if kind == "inside" and levels and valley(1 - centre) <= valley(1 - 1 / (levels - 1) - centre):
            levels = 0  # Or the outermost option would be the best one.
        terms[name] = (weight, valley, centre, is_upper)
        options = [10 + step / (levels - 1) for step in range(levels)]
        space[name] = tune.choice(options) if options else tune.uniform(10, 11)
        truth[name] = ("upper" if is_upper else "lower") if kind == "edge" else kind

    def loss(config):
        return sum(
            weight * valley((config[name] - 10 if is_upper else 11 - config[name]) - centre)
            for name, (weight, valley, centre, is_upper) in terms.items()
        )

    return Problem(loss, space, truth)


def importance_rates_at_random(runs, options):
    """As `findings.importance_rates`, on a new problem each run. A third of the runs are under ASHA."""
    rows = []
    for seed in range(IMPORTANCE_SEED, IMPORTANCE_SEED + runs):
        problem, draw = with_known_shares(seed), random.Random(-seed)
        noise, trials = draw.choice([0, 0.1, 0.1, 0.3, 0.6]), draw.choice([20, 30, 50, 50, 100])
        drawn = {"num_samples": trials, **options, **(ASHA if draw.random() < 1 / 3 else {})}
        with simulated(problem.loss, problem.space, noise, drawn, seed) as analysis:
            rows.append(judge_importance(analysis, problem.truth))
    return pooled(rows)


ADVICE_CASES = {
    "random search, 10 trials": {"num_samples": 10},
    "random search, 30 trials": {"num_samples": 30},
    "random search, 100 trials": {"num_samples": 100},
    "TPE, 30 trials": {"num_samples": 30, "search_alg": "tpe"},
    "Gaussian process, 30 trials": {"num_samples": 30, "search_alg": "gp"},
    "random search, ASHA, 100 trials": {"num_samples": 100, **ASHA},
}


def advice_rates(runs, options):
    """How often a run on pure noise gets any advice, and a parameter of each kind gets some."""
    rows = []
    for seed in range(ADVICE_SEED, ADVICE_SEED + runs):
        problem, noise = with_known_optima(seed), (0.01, 0.1, 0.3, 0.6)[seed % 4]
        row = {"noise": [], "none": [], "inside": [], "edge": []}
        with simulated(lambda config: 0, problem.space, 1, options, seed) as analysis:
            row["noise"].append(bool(edge_notes(analysis.view)))
        with simulated(problem.loss, problem.space, noise, options, seed) as analysis:
            notes = edge_notes(analysis.view)
        for name, truth in problem.truth.items():
            own = [note for note in notes if note.startswith(f"The best {name},")]
            if truth in row:
                row[truth].append(bool(own))
            else:
                row["edge"].append(any(f"{truth} edge" in note for note in own))
        rows.append(row)
    return pooled(rows)


RANKS_SEED = 1000
_STEPS = 81
CURVES_SPACE = {"rate": tune.loguniform(0.01, 1), "a": tune.uniform(0, 1), "b": tune.uniform(0, 1)}


def _floor(draw):
    """What the two parameters that are no rate cost, from 0 to about 1."""
    centres = draw.random(), draw.random()
    return lambda config: 2 * (config["a"] - centres[0]) ** 2 + abs(config["b"] - centres[1]) / 2


def _place(config):
    """The rate's, from 0 to 1."""
    return 1 + math.log10(config["rate"]) / 2


def parallel_curves(draw):
    floor = _floor(draw)
    return lambda config, step: floor(config) + 1 / math.sqrt(step)


def converging_curves(draw):
    """Good configs are ahead from the start, and all differences shrink. The rate adds a little speed."""
    floor = _floor(draw)
    return lambda config, step: (floor(config) + 0.3) * (1 + 2 * step ** -(0.4 + 0.3 * _place(config))) / 2


def drifting_curves(draw):
    """Each trial drifts smoothly in its own way, so that first and last scores have a correlation of 0.9."""
    salt = draw.random()

    @functools.cache
    def luck(rate):
        own = random.Random(f"{salt} {rate}")
        first = own.gauss(0, 0.3)
        return first, 0.9 * first + math.sqrt(1 - 0.9**2) * own.gauss(0, 0.3)

    def loss(config, step):
        first, last = luck(config["rate"])
        return last + (first - last) * step**-0.7 + 1 / math.sqrt(step)

    return loss


def equal_curves(draw):
    return lambda config, step: 1 / math.sqrt(step)


def boosting_curves(draw):
    """A high rate starts fastest and ends worse. The best rate lies between 0.04 and 0.15."""
    floor, harm = _floor(draw), draw.uniform(0.5, 2)

    def loss(config, step):
        learnt = 1 - math.exp(-config["rate"] * step)
        return 2 * (1 - learnt) + learnt * (0.3 * floor(config) + harm * config["rate"])

    return loss


def warming_curves(draw):
    """The rate decides the first steps, and nothing in the end."""
    floor = _floor(draw)
    return lambda config, step: floor(config) + 4 * (1 - _place(config)) * math.exp(-step / 5)


PREDICTIVE = {
    "parallel": parallel_curves,
    "converging": converging_curves,
    "drifting": drifting_curves,
    "equal": equal_curves,
}
MISLEADING = {"boosting": boosting_curves, "slow start": warming_curves}
_MEDIAN = {"type": "median", "time_attr": "training_iteration", "grace_period": 1}
RANKS_CASES = {
    "ASHA, 20 trials": {"scheduler": "asha", "num_samples": 20},
    "ASHA, 50 trials": {"scheduler": "asha", "num_samples": 50},
    "ASHA, 200 trials": {"scheduler": "asha", "num_samples": 200},
    "ASHA and TPE, 50 trials": {"scheduler": "asha", "num_samples": 50, "search_alg": "tpe"},
    "HyperBand, 143 trials": {"scheduler": "hyperband", "num_samples": 143},
    "median rule, 50 trials": {"scheduler": _MEDIAN, "num_samples": 50},
}


@contextlib.contextmanager
def thinned_run(family, options, seed):
    """A run on new curves of that family. The noise is partly a trial's own luck, and partly each step's."""
    draw = random.Random(seed)
    curve, noise = family(draw), (0.003, 0.01, 0.03, 0.1)[seed % 4]

    def step_of_training(config, step, previous):
        luck = previous.get("luck", draw.gauss(0, noise))
        return {"loss": curve(config, step) + luck * (1 - 1 / step) + draw.gauss(0, noise), "luck": luck}

    with tempfile.TemporaryDirectory() as folder:
        yield tune.run(
            SimulatedTrainable(step_of_training),
            config=CURVES_SPACE,
            executor=SimulatedExecutor(cpus=4),
            stop={"training_iteration": _STEPS},
            **options,
            **quiet(folder, seed),
        )


def misled_rate(runs, family, options):
    """How often the summary says that early ranks did not predict later ones."""
    said = 0
    for seed in range(RANKS_SEED, RANKS_SEED + runs):
        with thinned_run(family, options, seed) as analysis:
            said += any(note.startswith("Early ranks") for note in advice_on(analysis.view))
    return said / runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["importance", "advice", "ranks"])
    parser.add_argument("--runs", type=int, default=100, help="for each row")
    arguments = parser.parse_args()
    if arguments.part in (None, "importance"):
        print_row(*IMPORTANCE_COLUMNS)
        for name, options in {"random search": {}, "TPE": {"search_alg": "tpe"}}.items():
            print_importance(name, arguments.runs, importance_rates_at_random(arguments.runs, options))
    if arguments.part in (None, "advice"):
        print_row("search", "runs on pure noise", "no effect", "best inside", "best beyond the edge")
        for name, options in ADVICE_CASES.items():
            print_row(name, *(f"{rate:.1%}" for rate in advice_rates(arguments.runs, options).values()))
    if arguments.part in (None, "ranks"):
        families = PREDICTIVE | MISLEADING
        print_row("search", *families)
        for name, options in RANKS_CASES.items():
            print_row(
                name, *(f"{misled_rate(arguments.runs, each, options):.0%}" for each in families.values())
            )


if __name__ == "__main__":
    main()
