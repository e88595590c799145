"""The schedulers with real workers and real checkpoints."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from scheduler_helpers import Run
from threadpoolctl import threadpool_limits

import tune
from tune.executors import LocalExecutor
from tune.plugins import CheckpointDeleted, TrialPaused
from tune.schedulers import PopulationBasedTraining, PopulationBasedTrainingReplay
from tune.testing import check_invariants, read_events

STEPS = "training_iteration"
ROOT = Path(__file__).parents[2]


def make_trainables():
    """Defined in a function, so that they travel by value to workers that cannot import this file."""

    def function(config):
        state = checkpoint.to_dict() if (checkpoint := tune.get_checkpoint()) else {"steps": 0, "loss": 1.0}
        while True:
            state = {"steps": state["steps"] + 1, "loss": (state["loss"] + config["x"]) / 2}
            tune.report(state, checkpoint=tune.Checkpoint.from_dict(state))

    class Class(tune.Trainable):
        def setup(self, config):
            self.state = {"steps": 0, "loss": 1.0}

        def step(self):
            self.state = {
                "steps": self.state["steps"] + 1,
                "loss": (self.state["loss"] + self.config["x"]) / 2,
            }
            return self.state

        def save_checkpoint(self, folder):
            Path(folder, "state.json").write_text(json.dumps(self.state))

        def load_checkpoint(self, folder):
            self.state = json.loads(Path(folder, "state.json").read_text())

        def reset_config(self, config):
            self.setup(config)
            return True

    return {"function": function, "class": Class}


both_kinds = pytest.mark.parametrize("trainable", make_trainables().values(), ids=make_trainables())


def run(folder, trainable, scheduler, **options):
    defaults = {
        "config": {"x": tune.uniform(0, 1)},
        "executor": LocalExecutor(cpus=2),
        "loggers": [],
        "verbose": 0,
    }
    analysis = tune.run(
        trainable,
        scheduler=scheduler,
        metric="loss",
        mode="min",
        seed=0,
        storage_path=str(folder),
        **(defaults | options),
    )
    check_invariants(analysis.experiment_path)
    # The trainable's own count of steps survives only if every checkpoint was the right one.
    assert all(trial.last_result["steps"] == trial.last_result[STEPS] for trial in analysis.trials)
    return Run(analysis, read_events(analysis.experiment_path))


def pbt(**settings):
    return PopulationBasedTraining(
        STEPS, perturbation_interval=2, hyperparam_mutations={"x": tune.uniform(0, 1)}, **settings
    )


@both_kinds
def test_hyperband_gives_its_table(tmp_path, trainable):
    done = run(tmp_path, trainable, {"type": "hyperband", "max_t": 9}, num_samples=17)
    assert sorted(done.steps[:9]) == [1] * 6 + [3] * 2 + [9]
    assert sorted(done.steps[9:]) == [3] * 4 + [9] * 4


@both_kinds
def test_with_room_for_one_trial_asha_promotes_paused_trials_from_kept_checkpoints(tmp_path, trainable):
    scheduler = {"type": "asha", "max_t": 4, "reduction_factor": 2, "promote": True}
    config = {"x": tune.grid_search([0.1, 0.2, 0.3, 0.4])}
    done = run(tmp_path, trainable, scheduler, config=config, max_concurrent_trials=1, keep_checkpoints_num=1)
    assert done.steps == [4, 2, 1, 1]
    assert [event.trial_id for event in done.events(TrialPaused)].count("trial_00000") == 2


@both_kinds
def test_the_median_rule_stops_a_laggard(tmp_path, trainable):
    scheduler = {"type": "median", "time_attr": STEPS, "grace_period": 2, "min_samples_required": 2}
    config = {"x": tune.grid_search([0.1, 0.2, 0.9])}
    assert run(
        tmp_path, trainable, scheduler, config=config, max_concurrent_trials=1, stop={STEPS: 5}
    ).steps == [5, 5, 2]


@both_kinds
@pytest.mark.parametrize("reuse_actors", [False, True])
def test_pbt_with_few_kept_checkpoints_and_its_replay(tmp_path, trainable, reuse_actors):
    options = {"num_samples": 4, "stop": {STEPS: 9}, "keep_checkpoints_num": 1, "reuse_actors": reuse_actors}
    done = run(tmp_path, trainable, pbt(), **options)
    assert done.clones and done.events(CheckpointDeleted)
    cloned = done.clones[-1].trial_id
    original = next(trial for trial in done.trials if trial.trial_id == cloned)
    replay = PopulationBasedTrainingReplay(done.analysis.experiment_path, cloned)
    (again,) = run(tmp_path, trainable, replay, reuse_actors=reuse_actors).trials
    assert (again.last_result["steps"], again.last_result["loss"]) == (9, original.last_result["loss"])


@both_kinds
def test_pb2_clones(tmp_path, trainable):
    scheduler = {
        "type": "pb2",
        "time_attr": STEPS,
        "perturbation_interval": 2,
        "hyperparam_bounds": {"x": [0, 1]},
        "synch": True,
    }
    assert len(run(tmp_path, trainable, scheduler, num_samples=3, stop={STEPS: 7}).clones) == 3


def test_a_function_that_returns_at_its_last_interval_leaves_a_true_schedule(tmp_path):
    def four_steps(config):
        first = checkpoint.to_dict()["steps"] if (checkpoint := tune.get_checkpoint()) else 0
        for steps in range(first + 1, 5):
            tune.report(
                {"loss": config["x"], "steps": steps}, checkpoint=tune.Checkpoint.from_dict({"steps": steps})
            )

    done = run(tmp_path, four_steps, pbt(synch=True), num_samples=2)
    for trial in done.trials:
        assert done.analysis.pbt_schedule(trial.trial_id)["config"].iloc[-1]["x"] == trial.last_result["loss"]


def test_a_function_without_checkpoints_is_never_restarted_and_the_run_says_what_to_add(tmp_path, capsys):
    def forgetful(config):
        for steps in range(1, 10):
            tune.report(loss=config["x"], steps=steps)

    done = run(tmp_path, forgetful, {"type": "hyperband", "max_t": 9}, num_samples=3, verbose=1)
    assert all(trial.attempt == 1 for trial in done.trials)
    assert "tune.get_checkpoint()" in "".join(capsys.readouterr())


def test_tensorboard_shows_mutated_parameters_as_curves(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    trainable = make_trainables()["function"]
    done = run(tmp_path, trainable, pbt(synch=True), num_samples=3, stop={STEPS: 5}, loggers=["tensorboard"])
    for trial in done.trials:
        curves = EventAccumulator(trial.path).Reload()
        (tag,) = [tag for tag in curves.Tags()["scalars"] if tag.endswith("config/x")]
        values = [point.value for point in curves.Scalars(tag)]
        assert values[-1] == pytest.approx(trial.config["x"])
        assert (len(set(values)) > 1) == any(clone.trial_id == trial.trial_id for clone in done.clones)


def test_the_example_trains_with_the_mutated_rate_not_the_checkpoints(tmp_path):
    example = runpy.run_path(os.fspath(ROOT / "examples" / "pbt_digits.py"))
    data = example["split_digits"]()
    analysis = example["search"](
        data, 0, with_pbt=True, population=2, epochs=6, storage_path=str(tmp_path), verbose=0
    )
    (clone,) = Run(analysis, read_events(analysis.experiment_path)).clones
    by_id = {trial.trial_id: trial for trial in analysis.trials}
    cloned, donor = (by_id[name].checkpoint.to_dict()["model"] for name in (clone.trial_id, clone.donor_id))
    assert cloned._optimizer.learning_rate == clone.config["learning_rate_init"]
    assert cloned._optimizer.learning_rate != donor._optimizer.learning_rate


def test_in_the_example_pbt_beats_the_same_population_without_it(tmp_path):
    """On one seed. docs/performance.md says on how many of ten it does."""
    example = runpy.run_path(os.fspath(ROOT / "examples" / "pbt_digits.py"))
    data = example["split_digits"]()
    options = {"storage_path": str(tmp_path), "executor": "inline", "loggers": [], "verbose": 0}
    with threadpool_limits(1):
        fixed, evolved = (
            example["scores_on_test_set"](example["search"](data, 1, with_pbt=with_pbt, **options), data)[0]
            for with_pbt in (False, True)
        )
    assert evolved < fixed


def test_an_experiment_file_describes_pbt_with_nested_domains_and_then_its_replay(tmp_path):
    (tmp_path / "model.py").write_text("""
import tune

def train(config):
    state = checkpoint.to_dict() if (checkpoint := tune.get_checkpoint()) else {"loss": 1.0}
    while True:
        state["loss"] *= 1 - config["optimizer"]["lr"]
        tune.report(state, checkpoint=tune.Checkpoint.from_dict(state))
""")
    common = "run: model.py:train\nmetric: loss\nmode: min\nseed: 0\nstorage_path: results\n"
    files = {
        "evolve": """
num_samples: 3
stop: {training_iteration: 7}
scheduler:
  type: pbt
  time_attr: training_iteration
  perturbation_interval: 2
  synch: true
  hyperparam_mutations: {optimizer: {lr: {loguniform: [1e-2, 5e-1]}}, batch: [16, 32]}
""",
        "replay": "scheduler: {type: pbt_replay, source: results/evolve}\n",
    }
    for name, text in files.items():
        (tmp_path / f"{name}.yaml").write_text(f"name: {name}\n{common}{text}")
        code = "from tune.cli.main import main; main()"
        subprocess.run([sys.executable, "-c", code, "run", f"{name}.yaml"], cwd=tmp_path, check=True)
    evolved, replayed = (tune.ExperimentAnalysis(tmp_path / "results" / name) for name in files)
    clones = Run(evolved, read_events(evolved.experiment_path)).clones
    assert len(clones) == 3
    assert all(
        0.01 <= it.config["optimizer"]["lr"] <= 0.5 and it.config["batch"] in (16, 32) for it in clones
    )
    assert replayed.best_result["loss"] == evolved.best_result["loss"]
