"""Simulated runs, and ways to read them."""

from dataclasses import dataclass

import tune
from tune.plugins import Reported, TrialCloned
from tune.testing import SimulatedExecutor, SimulatedTrainable, check_invariants, read_events


def flat_curve(config, step, previous):
    return {"loss": config["x"]}


def crossing_curve(config, step, previous):
    """The order of trials differs at every step."""
    return {"loss": (config["x"] * 7919 * step) % 1}


def scripted(*curves):
    """Run options for one trial for each list of losses, in order. None is a report without the metric."""

    def model(config, step, previous):
        curve = curves[config["curve"]]
        if step > len(curve):
            return None
        return {"other": 0} if curve[step - 1] is None else {"loss": curve[step - 1]}

    return {"model": model, "config": {"curve": tune.grid_search(range(len(curves)))}}


@dataclass
class Run:
    analysis: object
    history: list

    @property
    def trials(self):
        return self.analysis.trials

    @property
    def steps(self):
        return [trial.last_result.get("training_iteration", 0) for trial in self.trials]

    @property
    def clones(self):
        return self.events(TrialCloned)

    def events(self, kind):
        return [event for event, _ in self.history if isinstance(event, kind)]

    @property
    def results(self):
        """(trial number, step), in the order of arrival."""
        reports = (trial for event, trial in self.history if isinstance(event, Reported))
        return [(trial.number, trial.progress.iteration) for trial in reports]


def simulate(folder, scheduler, model=flat_curve, workers=1, **options):
    defaults = {
        "config": {"x": tune.uniform(0, 1)},
        "metric": "loss",
        "mode": "min",
        "seed": 0,
        "executor": SimulatedExecutor(workers),
        "name": "run",
        "loggers": [],
        "verbose": 0,
    }
    analysis = tune.run(
        SimulatedTrainable(model), scheduler=scheduler, storage_path=str(folder), **(defaults | options)
    )
    check_invariants(analysis.experiment_path, has_files=False)
    return Run(analysis, read_events(analysis.experiment_path))
