"""One run of one tuner on one problem, in each of the benchmark's settings."""

import json
import time
from collections import deque

import numpy as np
from search_curves import EPOCHS
from search_problems import CACHE

TRIALS = 100


def tuner(name, axes, seed, **settings):
    if name.startswith("optuna-"):
        from search_peers import OptunaTuner

        return OptunaTuner(name.removeprefix("optuna-"), axes, seed, **settings)
    from search_ours import OurTuner

    return OurTuner(name, axes, seed, **settings)


def plain(name, problem, seed, pending=1, noisy=False):
    """The score of the best entry found after each trial. Results come back oldest first."""
    search, running, found = tuner(name, problem.axes, seed), deque(), []
    noise = np.random.default_rng(seed)
    while len(found) < TRIALS:
        while len(running) < pending and len(found) + len(running) < TRIALS:
            running.append(search.ask())
        trial, x = running.popleft()
        found.append(problem.loss(x))
        search.tell(trial, float(noise.choice(problem.losses[tuple(x)])) if noisy else found[-1])
    return [problem.score(loss) for loss in np.minimum.accumulate(found)]


def pending(name, problem, seed):
    return plain(name, problem, seed, pending=8)


def noisy(name, problem, seed):
    """The tuner sees one recorded seed's value; it is scored on the means."""
    return plain(name, problem, seed, noisy=True)


def curves(name, problem, seed):
    """The rank of the best loss seen, after the epochs of each of 20 full trainings."""
    search, seen = tuner(name, problem.axes, seed, epochs=EPOCHS), []
    while len(seen) < 20 * EPOCHS:
        trial, x = search.ask()
        for epoch, loss in enumerate(problem.losses[tuple(x)].tolist(), start=1):
            seen.append(loss)
            if epoch == EPOCHS:
                search.tell(trial, loss)
            elif not search.goes_on(trial, epoch, loss):
                break
    return [problem.score(min(seen[: trainings * EPOCHS])) for trainings in range(1, 21)]


def pareto(name, problem, seed):
    """The hypervolume after each trial, as a share of the whole table's.

    The reference point is the median loss and the largest size, so that diverged runs do not set the scale.
    """
    search, found = tuner(name, problem.axes, seed, objectives=2), []
    for _ in range(TRIALS):
        trial, x = search.ask()
        found.append((problem.loss(x), float(problem.sizes[tuple(x)])))
        search.tell(trial, *found[-1])
    reference = np.median(problem.values), problem.sizes.max()
    whole = _hypervolume(np.column_stack([problem.values.ravel(), problem.sizes.ravel()]), reference)
    return [_hypervolume(np.array(found[:count]), reference) / whole for count in range(1, TRIALS + 1)]


def _hypervolume(points, reference):
    first, second = np.minimum(points[np.argsort(points[:, 0])], reference).T
    return float(np.diff(first, append=reference[0]) @ (reference[1] - np.minimum.accumulate(second)))


def measured(setting, name, problem, seed):
    """A run's scores and CPU seconds. Optuna's are cached, by its version; ours never are."""
    path = None
    if name.startswith("optuna-"):
        from importlib.metadata import version

        path = CACHE / f"optuna-{version('optuna')}" / f"{setting.__name__}-{name}-{problem.name}-{seed}.json"
        if path.exists():
            return json.loads(path.read_text())
    start = time.process_time()
    run = {"scores": setting(name, problem, seed), "seconds": time.process_time() - start}
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(run))
    return run
