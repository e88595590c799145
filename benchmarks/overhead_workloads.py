"""The scripts that overhead.py times: python overhead_workloads.py NAME TRIALS STEPS FOLDER.

Each has a trainable that does nothing and two random parameters, and saves everything to disk.
"""

import os
import sys

WORKERS = 2


def ours(trials, steps, folder, imports_sklearn=False, **options):
    import tune
    from tune.executors import LocalExecutor

    def train(config):
        if imports_sklearn:
            import sklearn.neural_network  # noqa: F401
        for _ in range(steps):
            tune.report({"loss": config["x"] + config["y"]})

    analysis = tune.run(
        train,
        config={"x": tune.uniform(0, 1), "y": tune.loguniform(1e-4, 1)},
        metric="loss",
        mode="min",
        num_samples=trials,
        storage_path=folder,
        executor=LocalExecutor(cpus=WORKERS),
        **options,
    )
    assert sum(trial.last_result["training_iteration"] for trial in analysis.trials) == trials * steps


def ray_tune(trials, steps, folder, **options):
    import ray
    from ray import tune

    def train(config):
        for _ in range(steps):
            tune.report({"loss": config["x"] + config["y"]})

    ray.init(num_cpus=WORKERS, include_dashboard=False)
    space = {"x": tune.uniform(0, 1), "y": tune.loguniform(1e-4, 1)}
    analysis = tune.run(
        train, config=space, metric="loss", mode="min", num_samples=trials, storage_path=folder, **options
    )
    assert sum(trial.last_result["training_iteration"] for trial in analysis.trials) == trials * steps
    ray.shutdown()


def _objective(steps):
    def objective(trial):
        loss = trial.suggest_float("x", 0, 1) + trial.suggest_float("y", 1e-4, 1, log=True)
        for step in range(steps if steps > 1 else 0):
            trial.report(loss, step)
        return loss

    return objective


def optuna(trials, steps, folder):
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    storage = JournalStorage(JournalFileBackend(f"{folder}/journal.log"))
    optuna.create_study(storage=storage, sampler=optuna.samplers.RandomSampler()).optimize(
        _objective(steps), trials
    )


def rustuna(trials, steps, folder):
    import rustuna

    storage = rustuna.storages.JournalFileStorage(f"{folder}/journal.log")
    rustuna.create_study(storage=storage, sampler=rustuna.samplers.RandomSampler()).optimize(
        _objective(steps), trials
    )


def floor(trials, steps, folder):
    """Forked workers whose results each cross a pipe, are appended to one file and are acknowledged."""
    import json
    import multiprocessing
    import random
    from multiprocessing.connection import wait

    connections = []
    for _ in range(WORKERS):
        here, there = multiprocessing.Pipe()
        if os.fork() == 0:
            for _ in range(trials * steps // WORKERS):
                there.send({"x": random.random(), "y": random.random(), "loss": 0.5})
                there.recv()
            os._exit(0)
        there.close()
        connections.append(here)
    with open(f"{folder}/results.jsonl", "ab", buffering=0) as file:
        while connections:
            for connection in wait(connections):
                try:
                    file.write(json.dumps(connection.recv()).encode() + b"\n")
                    connection.send(None)
                except EOFError:
                    connections.remove(connection)


WORKLOADS = {
    "tune": (ours, {}),
    "tune, scikit-learn": (ours, {"imports_sklearn": True}),
    "tune, reuse": (ours, {"reuse_actors": True}),
    "tune, reuse, no logs": (ours, {"reuse_actors": True, "loggers": []}),
    "Ray Tune": (ray_tune, {}),
    "Ray Tune, reuse": (ray_tune, {"reuse_actors": True}),
    "Optuna": (optuna, {}),
    "Rustuna": (rustuna, {}),
    "floor": (floor, {}),
}

if __name__ == "__main__":
    workload, settings = WORKLOADS[sys.argv[1]]
    workload(int(sys.argv[2]), int(sys.argv[3]), sys.argv[4], **settings)
