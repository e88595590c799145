import dataclasses
import datetime
import enum
import functools
import math
import os
import pathlib
import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tune
from tune.executors import LocalExecutor
from tune.schedulers import ASHAScheduler, Decision, Resume, TrialScheduler
from tune.search import Searcher
from tune.stopper import (
    CombinedStopper,
    ExperimentPlateauStopper,
    MaximumIterationStopper,
    TimeoutStopper,
    TrialPlateauStopper,
)

LOSS = {"metric": "loss", "mode": "min"}
both_executors = pytest.mark.parametrize("executor", ["local", "inline"])


def endless(config):
    step = 0
    while True:
        step += 1
        tune.report(loss=config.get("x", 1) / step, nested={"step": step})


class Counter(tune.Trainable):
    def setup(self, config, start=0):
        self.count = start

    def step(self):
        self.count += 1
        return {"loss": self.config.get("x", 1) / self.count, "count": self.count, "before": self.iteration}

    def save_checkpoint(self, checkpoint_dir):
        return {"count": self.count}

    def load_checkpoint(self, checkpoint):
        self.count = checkpoint["count"]


def last(analysis, key):
    return [trial.last_result[key] for trial in analysis.trials]


def yielding(config):
    yield 9
    yield {"loss": 3}


async def awaiting(config):
    tune.report(loss=3)


def returning_its_model(config):
    tune.report({"other": 1}, loss=3)
    return object()


@both_executors
@pytest.mark.parametrize(
    "trainable",
    [
        lambda config: {"loss": 3},
        lambda config: 3,
        lambda config: tune.report({"loss": 3}),
        yielding,
        awaiting,
        returning_its_model,
    ],
)
def test_every_way_to_report(run_here, trainable, executor):
    [trial] = run_here(trainable, executor=executor, **LOSS).trials
    assert (trial.status, trial.stop_reason, trial.last_result["loss"], trial.last_result["done"]) == (
        "TERMINATED",
        "completed",
        3,
        True,
    )


def test_results_gain_the_usual_fields(run_here):
    result = run_here(endless, config={"x": 2}, stop={"training_iteration": 2}, **LOSS).best_result
    assert (result["training_iteration"], result["iterations_since_restore"], result["trial_id"]) == (
        2,
        2,
        "trial_00000",
    )
    assert (result["config"], result["nested/step"], result["nested"]) == ({"x": 2}, 2, {"step": 2})
    assert 0 <= result["time_this_iter_s"] <= result["time_total_s"] == result["time_since_restore"]
    assert result["pid"] != os.getpid() and result["hostname"] and result["timestamp"] <= time.time()


def test_a_two_by_two_grid_on_one_worker_is_four_trials(run_here):
    grid = {"a": tune.grid_search([1, 2]), "b": tune.grid_search([10, 20])}
    assert last(run_here(lambda c: c["a"] + c["b"], config=grid, max_concurrent_trials=1), "_metric") == [
        11,
        21,
        12,
        22,
    ]


def test_a_seed_gives_the_same_configs_and_draws_at_any_parallelism(run_here):
    def draw(config):
        return {"draws": (config["x"], tune.get_context().seed, random.random(), np.random.rand())}

    def draws(seed, executor, **options):
        return last(
            run_here(
                draw, config={"x": tune.uniform(0, 1)}, num_samples=6, seed=seed, executor=executor, **options
            ),
            "draws",
        )

    first = draws(1, LocalExecutor(cpus=1))
    assert (
        first == draws(1, LocalExecutor(cpus=4)) == draws(1, "inline") == draws(1, "local", reuse_actors=True)
    )
    assert len({value for each in first + draws(2, "local") for value in each}) == 48


def test_objects_reach_the_trial_and_the_best_config_as_they_are(run_here):
    config = {"f": tune.grid_search([math.sqrt, lambda x: -x]), "shape": (1, 2), "kind": np.float32}
    analysis = run_here(
        lambda c: {"loss": c["f"](4), "seen": repr((c["shape"], c["kind"]))}, config=config, **LOSS
    )
    assert (analysis.best_config["f"](5), analysis.best_config["kind"]) == (-5, np.float32)
    assert analysis.best_result["seen"] == repr(((1, 2), np.float32))


@both_executors
def test_a_trial_that_changes_its_config_harms_no_record(run_here, executor):
    def train(config):
        config["sizes"].append(0)
        return len(config.pop("sizes"))

    analysis = run_here(train, config={"sizes": [1]}, num_samples=2, executor=executor)
    assert last(analysis, "_metric") == [2, 2]
    assert analysis.trials[0].config == {"sizes": [1]}


@pytest.mark.parametrize(
    "trainable", [Counter, tune.with_parameters(Counter, start=0), functools.partial(Counter, start=0)]
)
@both_executors
def test_a_class_steps_until_it_is_stopped(run_here, trainable, executor):
    analysis = run_here(trainable, stop={"count": 3}, executor=executor, **LOSS)
    assert list(analysis.trial_dataframes["trial_00000"]["before"]) == [0, 1, 2]
    restored = Counter()
    restored.restore(analysis.best_checkpoint)
    assert restored.count == 3


def test_a_registered_name_runs(run_here):
    tune.register_trainable("seven", lambda config: 7)
    assert last(run_here("seven"), "_metric") == [7]


@pytest.mark.parametrize(
    "stop",
    [
        {"training_iteration": 4},
        {"nested/step": 4, "time_total_s": 1e9},
        lambda trial_id, result: result["loss"] <= 0.25,
        MaximumIterationStopper(4),
        TrialPlateauStopper("loss", std=0.05, num_results=2, grace_period=1),
        TrialPlateauStopper("loss", std=9, num_results=2, grace_period=1, metric_threshold=0.25, mode="min"),
        CombinedStopper(MaximumIterationStopper(9), MaximumIterationStopper(4)),
    ],
)
def test_stop_conditions(run_here, stop):
    analysis = run_here(endless, stop=stop, num_samples=2, executor="inline")
    assert last(analysis, "training_iteration") == [4, 4]
    assert {trial.stop_reason for trial in analysis.trials} == {"stop"}


def test_done_ends_a_trial_and_finally_blocks_run(run_here, tmp_path):
    def train(config):
        try:
            for step in range(9):
                try:
                    tune.report(done=step == 1)
                except Exception:
                    (tmp_path / "swallowed").touch()
        finally:
            (tmp_path / "cleaned").touch()

    assert last(run_here(train), "training_iteration") == [2]
    assert (tmp_path / "cleaned").exists() and not (tmp_path / "swallowed").exists()


def test_a_plateau_ends_an_unbounded_run(run_here):
    analysis = run_here(
        lambda config: {"loss": 1.0},
        num_samples=-1,
        stop=ExperimentPlateauStopper("loss", top=3, patience=2),
        executor="inline",
    )
    assert len(analysis.trials) == 4


@both_executors
@pytest.mark.parametrize("budget", [{"time_budget_s": datetime.timedelta(seconds=0.5)}, "stopper"])
def test_a_budget_ends_an_unbounded_run_of_endless_trials(run_here, budget, executor):
    options = {"stop": TimeoutStopper(0.5)} if budget == "stopper" else budget
    analysis = run_here(endless, num_samples=-1, executor=executor, **options, **LOSS)
    expected = "stop_all" if budget == "stopper" else "time_budget"
    assert {(trial.status, trial.stop_reason) for trial in analysis.trials} == {("TERMINATED", expected)}


def test_asha_stops_poor_trials_and_brings_its_own_metric(run_here):
    scheduler = ASHAScheduler(metric="loss", mode="min", max_t=9, reduction_factor=3)
    analysis = run_here(
        endless,
        config={"x": tune.grid_search([1, 5, 0.5, math.nan])},
        scheduler=scheduler,
        max_concurrent_trials=1,
    )
    assert last(analysis, "training_iteration") == [9, 1, 9, 1]
    assert [trial.stop_reason for trial in analysis.trials] == ["max_t", "scheduler", "max_t", "scheduler"]
    assert analysis.best_config == {"x": 0.5}


class PauseAtEveryStep(TrialScheduler):
    def setup(self, context):
        self.paused = []

    def observe(self, event, trial):
        if trial is not None:
            self.paused = [each for each in self.paused if each != trial.trial_id] + [trial.trial_id] * (
                trial.status == "PAUSED"
            )

    def decide(self, trial, result):
        return Decision.PAUSE

    def next_work(self, can_start):
        return super().next_work(can_start) or (Resume(self.paused[0]) if self.paused else None)


@pytest.mark.parametrize("reuse_actors", [False, True])
def test_a_paused_class_gives_its_worker_back_and_goes_on_from_its_checkpoint(run_here, reuse_actors):
    analysis = run_here(
        Counter,
        num_samples=2,
        scheduler=PauseAtEveryStep(),
        stop={"count": 3},
        max_concurrent_trials=1,
        reuse_actors=reuse_actors,
    )
    first, second = (list(frame["timestamp"]) for frame in analysis.trial_dataframes.values())
    assert first[0] < second[0] < first[1] < second[1] < first[2] < second[2]
    assert last(analysis, "before") == [2, 2]


def test_a_resumed_trial_keeps_its_seed_but_not_its_shuffles(run_here):
    def train(config):
        tune.get_checkpoint()
        tune.report(
            seed=tune.get_context().seed, draw=random.random(), checkpoint=tune.Checkpoint.from_dict({})
        )

    [frame] = run_here(
        train, scheduler=PauseAtEveryStep(), stop={"training_iteration": 3}
    ).trial_dataframes.values()
    assert (frame["seed"].nunique(), frame["draw"].nunique()) == (1, 3)


def test_a_function_without_checkpoints_is_not_restarted_and_the_run_says_so(run_here, capsys):
    analysis = run_here(endless, scheduler=PauseAtEveryStep(), stop={"training_iteration": 3})
    assert (last(analysis, "nested/step"), analysis.trials[0].attempt) == ([3], 1)
    assert "tune.get_checkpoint()" in capsys.readouterr().err


def test_callbacks_hear_of_everything_and_cannot_end_the_run(run_here, capsys):
    heard = []

    class Listener(tune.Callback):
        def setup(self, stop=None, num_samples=None, total_num_samples=None, **info):
            heard.append(("setup", total_num_samples))

        def on_trial_start(self, iteration, trials, trial, **info):
            heard.append(("start", trial.config["fails"]))

        def on_trial_result(self, iteration, trials, trial, result, **info):
            heard.append(("result", result["loss"]))
            raise RuntimeError("broken logger")

        def on_checkpoint(self, iteration, trials, trial, checkpoint, **info):
            heard.append(("checkpoint", checkpoint.to_dict()))

        def on_trial_complete(self, iteration, trials, trial, **info):
            heard.append(("complete", trial.status))

        def on_trial_recover(self, iteration, trials, trial, **info):
            heard.append("recover")

        def on_trial_error(self, iteration, trials, trial, **info):
            heard.append(("error", trial.error.splitlines()[-1]))

        def on_experiment_end(self, trials, **info):
            heard.append(("end", len(trials)))

    def train(config):
        if config["fails"]:
            raise ValueError("no")
        tune.report(loss=1, checkpoint=tune.Checkpoint.from_dict({"a": 1}))

    config = {"fails": tune.grid_search([False, True])}
    run_here(
        train,
        config=config,
        callbacks=[Listener()],
        max_concurrent_trials=1,
        max_failures=1,
        raise_on_failed_trial=False,
    )
    assert heard == [
        ("setup", 2), ("start", False), ("result", 1), ("checkpoint", {"a": 1}), ("complete", "TERMINATED"),
        ("start", True), "recover", ("start", True), ("error", "ValueError: no"), ("end", 2),
    ]  # fmt: skip
    assert "Listener.on_trial_result failed" in capsys.readouterr().err


class Countdown(Searcher):
    def __init__(self, answers):
        super().__init__()
        self.answers, self.heard = list(answers), []

    def suggest(self, trial_id):
        return self.answers.pop(0)

    def on_trial_complete(self, trial_id, result=None, error=False):
        self.heard.append((result and result[self.metric], error))


def test_nothing_now_and_nothing_ever_again_are_different_answers(run_here):
    searcher = Countdown([None, {"x": 1}, None, None, {"x": math.nan}, Searcher.FINISHED])
    config = {"x": tune.uniform(5, 6), "twice": tune.sample_from(lambda spec: spec.config.x * 2)}
    analysis = run_here(
        lambda c: {"loss": c["twice"]},
        config=config,
        search_alg=searcher,
        num_samples=9,
        max_concurrent_trials=1,
        **LOSS,
    )
    assert searcher.heard == [(2, False), (None, True)]
    assert [trial.status for trial in analysis.trials] == ["TERMINATED"] * 2


def test_a_searchers_own_error_ends_the_run_and_is_shown(run_here):
    with pytest.raises(IndexError):
        run_here(lambda config: 1, search_alg=Countdown([{}]), num_samples=2)


def test_a_name_in_use_is_left_alone(run_here, tmp_path, capsys):
    run_here(lambda config: 1, executor="inline")
    before = (tmp_path / "exp/journal.jsonl").read_bytes()
    assert run_here(lambda config: 2, executor="inline").experiment_path == str(tmp_path / "exp_2")
    assert (tmp_path / "exp/journal.jsonl").read_bytes() == before
    assert "'exp_2'" in capsys.readouterr().err
    run_here(lambda config: 3, executor="inline", name="exp_7")
    assert run_here(lambda config: 2, executor="inline", resume=True).experiment_path == str(
        tmp_path / "exp_2"
    )


@both_executors
@pytest.mark.parametrize("moves", [False, True])
def test_a_relative_results_folder_lies_in_the_launch_folder(
    run_here, tmp_path, monkeypatch, moves, executor
):
    monkeypatch.chdir(tmp_path)
    [trial] = run_here(
        lambda c: {"cwd": os.getcwd()}, storage_path="out/runs", chdir_to_trial_dir=moves, executor=executor
    ).trials
    assert trial.path == str(tmp_path / "out/runs/exp/trial_00000")
    assert trial.last_result["cwd"] == (trial.path if moves else str(tmp_path))
    assert os.getcwd() == str(tmp_path)


def test_a_trainable_can_be_called_outside_a_run():
    assert tune.get_checkpoint() is None
    assert tune.get_context().seed == 0
    with pytest.warns(UserWarning, match="outside a trial"):
        tune.report(loss=1)


@dataclasses.dataclass
class Schedule:
    warmup: int


class Activation(enum.StrEnum):
    RELU = "relu"


@pytest.mark.parametrize(
    "value",
    [Activation.RELU, enum.IntEnum("Size", "S").S, Schedule(3), {1, 2}, pathlib.Path("a"), np.str_("x")],
)
def test_values_of_any_type_run_and_resume(run_here, capsys, value):
    for steps in (1, 2):
        analysis = run_here(
            Counter,
            config={"v": value, "c": tune.choice([value])},
            stop={"count": steps},
            resume=True,
            executor="inline",
        )
    assert analysis.trials[0].config == {"v": value, "c": value}
    assert (type(analysis.trials[0].config["v"]), last(analysis, "count")) == (type(value), [2])
    assert "config/" not in (said := capsys.readouterr().err) and "failed" not in said


def test_a_stopper_can_serve_a_second_run(run_here):
    stopper = CombinedStopper(ExperimentPlateauStopper("loss", top=3))
    runs = [run_here(lambda c: {"loss": 1}, num_samples=9, stop=stopper, executor="inline") for _ in range(2)]
    assert [len(analysis.trials) for analysis in runs] == [3, 3]


def test_a_stop_function_may_meet_a_report_without_its_key(run_here, capsys):
    analysis = run_here(
        lambda c: tune.report(size=1) or endless(c), stop=lambda _, result: result["loss"] < 1
    )
    assert last(analysis, "loss") == [0.5]
    assert "stop looked for 'loss'" in capsys.readouterr().err


def test_inline_runs_in_two_threads_keep_their_own_results_and_the_callers_generator(run_here):
    def train(config):
        for _ in range(20):
            time.sleep(0.001)
            tune.report(x=config["x"])

    before = random.getstate()
    with ThreadPoolExecutor() as threads:
        runs = list(
            threads.map(lambda x: run_here(train, config={"x": x}, name=f"n{x}", executor="inline"), [1, 2])
        )
    assert [list(analysis.trial_dataframes["trial_00000"]["x"]) for analysis in runs] == [[1] * 20, [2] * 20]
    assert random.getstate() == before
