import functools
import os
import sys

import pytest

import tune
from tune.schedulers import ASHAScheduler, Decision, TrialScheduler

HOW = {"metric": "loss", "mode": "min", "executor": "inline", "loggers": []}
DONE = "done"


class Endless(tune.Trainable):
    def step(self):
        return {"loss": 1 / (self.iteration + 1)}


class Inherits(Endless):
    pass


class ByVariable(tune.Trainable):
    def step(self):
        result = dict(loss=1)  # noqa: C408
        result["accuracy"] = 0
        return result


class ByHelpers(tune.Trainable):
    def step(self):
        return self.evaluate() if self.iteration else {**scores(), "done": False}

    def evaluate(self):
        return scores() | {"size": 1}


class ANumber(tune.Trainable):
    def step(self):
        return 1 / (self.iteration + 1)


def scores():
    return {"loss": 1}


@pytest.mark.parametrize("trainable", [Endless, Inherits, ByVariable, ByHelpers, ANumber])
def test_a_class_that_nothing_would_end_is_refused(run_here, tmp_path, trainable):
    with pytest.raises(tune.TuneError, match=f"Nothing would end .* {trainable.__name__}.*stop=.*max_t"):
        run_here(trainable, scheduler="asha", **HOW)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stop": {}},
        {"scheduler": "median"},
        {"scheduler": ASHAScheduler(max_t=3, stop_last_trials=False)},
        {"scheduler": {"type": "pbt", "hyperparam_mutations": {"x": [1, 2]}}, "num_samples": 2},
    ],
)
def test_it_is_refused_under_any_scheduler_without_a_limit(run_here, options):
    with pytest.raises(tune.TuneError, match=r"100\}, or set time_budget_s"):
        run_here(tune.with_resources(Endless, {"cpu": 1}), **options, **HOW)


class Impatient(TrialScheduler):
    def decide(self, trial, result):
        return Decision.STOP


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"stop": {"loss": 1}}, "stop"),
        ({"stop": lambda trial_id, result: True}, "stop"),
        ({"scheduler": ASHAScheduler(max_t=2)}, "max_t"),
        ({"scheduler": "hyperband"}, "max_t"),
        ({"scheduler": Impatient()}, "scheduler"),
        ({"time_budget_s": 0.5}, "time_budget"),
        (
            {
                "trial_timeout_s": 0.5,
                "executor": "local",
                "raise_on_failed_trial": False,
                "metric": None,
                "mode": None,
            },
            "timeout",
        ),
    ],
)
def test_whatever_could_end_it_lets_it_run(run_here, options, reason):
    class Saving(Endless):
        def save_checkpoint(self, checkpoint_dir):
            return {}

        def load_checkpoint(self, checkpoint):
            pass

    assert [trial.stop_reason for trial in run_here(Saving, **(HOW | options)).trials] == [reason]


class SaysDone(tune.Trainable):
    def step(self):
        return {"loss": 1, "done": self.iteration == 2}


class InheritsDone(SaysDone):
    pass


class ExtendsDone(SaysDone):
    def step(self):
        return {**super().step(), "size": 1}


class NamesTheKey(tune.Trainable):
    def step(self):
        return {"loss": 1, DONE: self.iteration == 2}


class AddsTheKey(tune.Trainable):
    def step(self):
        result = {"loss": 1}
        if self.iteration == 2:
            result["done"] = True
        return result


class LendsTheResult(tune.Trainable):
    def step(self):
        result = {"loss": 1}
        result.update(self.config["endings"][self.iteration])
        return result


class OverridesTheHelper(ByHelpers):
    def evaluate(self):
        return dict(loss=1, done=self.iteration == 2)  # noqa: C408


class AsksAnObject(tune.Trainable):
    def setup(self, config):
        self.results = iter({"loss": 1, **ending} for ending in config["endings"])

    def step(self):
        return next(self.results)


def after_three(step):
    @functools.wraps(step)
    def wrapper(self):
        return {**step(self), "done": self.iteration == 2}

    return wrapper


class Decorated(tune.Trainable):
    @after_three
    def step(self):
        return {"loss": 1}


class Exits(tune.Trainable):
    def step(self):
        self.leave_if_finished()
        return {"loss": 1}

    def leave_if_finished(self):
        if self.iteration == 3:
            sys.exit()


Lambda = type("Lambda", (tune.Trainable,), {"step": lambda self: {"loss": 1, "done": self.iteration == 2}})


@pytest.mark.parametrize(
    "trainable",
    [
        *(SaysDone, InheritsDone, ExtendsDone, NamesTheKey, AddsTheKey, LendsTheResult),
        *(OverridesTheHelper, AsksAnObject, Decorated, Exits, Lambda),
    ],
)
def test_a_class_that_ends_by_itself_runs(run_here, trainable):
    config = {"endings": [{}, {}, {"done": True}]}
    (trial,) = run_here(trainable, scheduler="asha", config=config, **HOW).trials
    assert (trial.stop_reason, trial.last_result["training_iteration"]) == ("completed", 3)
