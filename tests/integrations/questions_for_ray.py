"""A Ray Tune script that runs small experiments, asks about them in every way, and writes the answers.

It runs as it is under Ray Tune and under `python -m tune.compat`: `questions_for_ray.py ANSWERS.json`.
"""

import importlib.util
import itertools
import json
import math
import numbers
import os
import random
import sys
import tempfile
from pathlib import Path

import numpy as np
import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.schedulers.pb2 import PB2
from ray.tune.utils import flatten_dict

NAN, INF, FAIL = math.nan, math.inf, "fail"
SCOPES = ("last", "all", "avg", "last-5-avg", "last-10-avg")
METRICS = ("loss", "err", "val/acc", "sparse", "training_iteration", "absent")
MODES = ("min", "max")
GOAL = {"metric": "loss", "mode": "min"}

_draw = random.Random(0)
CURVES = {
    "a": [5, 1, 2, 3],
    "b": [9, 9, 9, 8],
    "tied": [1, 4, 1, 3],
    "ends_nan": [0.5, 4, NAN],
    "recovers": [0.2, NAN, 6, 7],
    "only_nan": [NAN, NAN],
    "diverges": [6, -INF],
    "fails": [7, 2.5, FAIL],
    "never_reports": [FAIL],
    "worsens": [0.5, 9, 10, 11],
    "starts_badly": [2, 0, 0, 0],
    **{f"long{n}": [_draw.randint(3, 30) + n / 8 for _ in range(_draw.randint(6, 13))] for n in range(4)},
}
answers = {}


def metrics_at(name, step):
    loss = CURVES[name][step - 1]
    if loss == FAIL:
        raise ValueError("as planned")
    sparse = {"sparse": loss} if step % 2 == 0 else {}
    return {"loss": loss, "err": loss, "val": {"acc": loss}, "row": f"{name}{step}", **sparse}


def function(config):
    for step in range(1, len(CURVES[config["name"]]) + 1):
        metrics = metrics_at(config["name"], step)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "label").write_text(metrics["row"])
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(folder))


class Class(tune.Trainable):
    def step(self):
        step, name = self.iteration + 1, self.config["name"]
        asks = {"should_checkpoint": step == self.config.get("save_at"), "timesteps_this_iter": 10}
        return {**metrics_at(name, step), "done": float(step == len(CURVES[name])), **asks}

    def save_checkpoint(self, folder):
        Path(folder, "label").write_text(f"{self.config['name']}{self.iteration}")

    def load_checkpoint(self, folder):
        pass

    def reset_config(self, config):
        return True


def plain(value):
    """A trial by its curve's name, a checkpoint or a row by that name and its step."""
    if hasattr(value, "as_directory"):
        return Path(value.path, "label").read_text()
    if isinstance(value, tune.Result):
        return [plain(value.metrics), plain(value.checkpoint)]
    if hasattr(value, "trial_id") and hasattr(value, "config"):
        return value.config["name"]
    if hasattr(value, "columns"):
        return [plain(row) for row in value.to_dict("records")]
    if isinstance(value, dict) and ("row" in value or "trial_id" in value or not value):
        return value["row"] if isinstance(value.get("row"), str) else "no result"
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return f"{value:.9g}" if isinstance(value, numbers.Real) else value


def ask(label, question, *arguments, **keywords):
    try:
        answer = question(*arguments, **keywords)
    except (KeyError, ValueError, RuntimeError) as error:
        kinds = (kind for kind in (KeyError, ValueError, RuntimeError) if isinstance(error, kind))
        answer = f"raises {next(kinds).__name__}"
    label = f"{label}{plain(arguments)}{keywords or ''}".replace("[]", "")
    assert label not in answers, label
    answers[label] = plain(answer)


def ask_analysis(title, analysis, has_defaults=True):
    names = {trial.trial_id: trial.config["name"] for trial in analysis.trials}
    metrics, modes = (*METRICS, *[None] * has_defaults), (*MODES, *[None] * has_defaults)

    def call(method, *arguments, **keywords):
        ask(f"{title}: {method}", getattr(analysis, method), *arguments, **keywords)

    def read(name, of=analysis, shown=lambda value: value):
        owner = "" if of is analysis else f"{plain(of)}."
        ask(f"{title}: {owner}{name}", lambda: shown(getattr(of, name)))

    def by_name(values):
        return {names[trial_id]: value for trial_id, value in values.items()}

    if has_defaults:
        for name in ("trial", "config", "checkpoint", "result", "result_df", "dataframe"):
            read(f"best_{name}")
    read("results", shown=by_name)
    read("trial_dataframes", shown=by_name)
    read("results_df")
    ask(f"{title}: get_all_configs", lambda: by_name(analysis.get_all_configs()))
    ask(f"{title}: get_all_configs(prefix)", lambda: by_name(analysis.get_all_configs(prefix=True)))
    for metric, mode in itertools.product(metrics, modes):
        for scope in SCOPES:
            call("get_best_trial", metric, mode, scope)
            call("get_best_trial", metric, mode, scope, False)
            call("get_best_config", metric, mode, scope)
        call("dataframe", metric, mode)
        for trial in analysis.trials:
            call("get_best_checkpoint", trial, metric, mode)
    call("get_last_checkpoint")
    for metric, mode in itertools.product(("loss", "val/acc"), MODES):
        call("get_last_checkpoint", metric=metric, mode=mode)
    for trial in analysis.trials:
        call("get_last_checkpoint", trial, "loss", "min")
        call("get_best_checkpoint", trial, mode="min")
        for name in ("checkpoint", "last_result", "status"):
            read(name, of=trial)
        read("metric_analysis", of=trial, shown=lambda figures: [figures.get(key) for key in METRICS])


def ask_grid(title, grid, from_path=True):
    ask(f"{title}: counts", lambda: [len(grid), grid.num_errors, grid.num_terminated, len(grid.errors)])
    for metric, mode in itertools.product((*METRICS, None), (*MODES, None)):
        for scope, filtered in itertools.product(SCOPES, (True, False)):
            ask(f"{title}: get_best_result", grid.get_best_result, metric, mode, scope, filtered)
        ask(f"{title}: get_dataframe", grid.get_dataframe, metric, mode)
    for number, result in enumerate(grid):
        ask_result(f"{title}: result {number}", result)
        if from_path and result.checkpoint:
            ask_result(f"{title}: result {number} from its path", tune.Result.from_path(result.path))


def ask_result(title, result):
    for name in ("metrics", "checkpoint", "metrics_dataframe", "best_checkpoints"):
        ask(f"{title}.{name}", lambda name=name: getattr(result, name))
    ask(f"{title}.error", lambda: "as planned" in str(result.error))
    ask(f"{title} on disk", lambda: sorted(each.read_text() for each in Path(result.path).glob("*/label")))
    for metric, mode in itertools.product(("loss", "val/acc", "training_iteration", "absent"), MODES):
        ask(f"{title}.get_best_checkpoint", result.get_best_checkpoint, metric, mode)


def space(*names, **constants):
    return {"name": tune.grid_search(list(names)), **constants}


def run(trainable, config, **options):
    one_by_one = {"max_concurrent_trials": 1, "reuse_actors": True}
    return tune.run(trainable, config=config, raise_on_failed_trial=False, verbose=0, **one_by_one, **options)


def fit(trainable, config, keep=None, name=None, **search):
    return tune.Tuner(
        trainable,
        param_space=config,
        tune_config=tune.TuneConfig(**GOAL, max_concurrent_trials=1, reuse_actors=True, **search),
        run_config=tune.RunConfig(name=name, checkpoint_config=keep, verbose=0),
    ).fit()


def halving():
    return ASHAScheduler(reduction_factor=2)


def ask_about_picks():
    ask_analysis("two", run(function, space("a", "b"), **GOAL))
    grid = fit(function, space(*CURVES), name="all")
    ask_grid("all", grid)
    ask_analysis("all", grid._experiment_analysis)
    stored = tune.ExperimentAnalysis(grid.experiment_path).trials  # Ray reads them in no fixed order.
    opened = tune.ExperimentAnalysis(grid.experiment_path, trials=sorted(stored, key=lambda t: t.trial_id))
    ask_analysis("opened", opened, has_defaults=False)
    ask_analysis("only one", run(function, space("ends_nan"), **GOAL))

    keep = tune.CheckpointConfig(1, checkpoint_score_attribute="loss", checkpoint_score_order="min")
    grid = fit(function, space("a", "tied", "recovers", "ends_nan"), keep)
    ask_grid("best kept", grid)
    ask_analysis("best kept", grid._experiment_analysis)
    ask_grid("latest kept", fit(function, space("a", "b"), tune.CheckpointConfig(num_to_keep=2)))
    bare = run(function, space("a", "b"), keep_checkpoints_num=2, checkpoint_score_attr="loss", **GOAL)
    ask_analysis("highest kept", bare)

    grid = fit(Class, space("worsens", "starts_badly"), scheduler=halving())
    ask_grid("class", grid, from_path=False)  # Ray cannot read a class's checkpoints back.
    keep = tune.CheckpointConfig(1, "loss", "min", checkpoint_frequency=3)
    config = space("worsens", "starts_badly", save_at=2)
    stopped = run(Class, config, scheduler=halving(), checkpoint_config=keep, **GOAL)
    ask_analysis("class by run", stopped)
    ask("timesteps_total", lambda: [trial.last_result["timesteps_total"] for trial in stopped.trials])


def ask_about_settings():
    def endless(config):
        seen = {"threads": os.environ["OMP_NUM_THREADS"], "x": config["x"]}
        seen["needs"] = sorted(tune.get_context().get_trial_resources().required_resources)
        for step in itertools.count(1):
            tune.report({"loss": 1, "done": "yes" if step == config["end"] else "", **seen})

    def configs_after(seed):
        np.random.seed(seed)
        config = {"x": tune.uniform(0, 1), "end": 2, "layers": [1, 2]}
        return run(endless, config, resources_per_trial={"gpu": 0.25}, time_budget_s=600).trials

    (first,), (again,), (other,) = configs_after(0), configs_after(0), configs_after(1)
    ask("seeded", lambda: [first.config == again.config, first.config == other.config])
    for key in ("threads", "needs", "training_iteration"):
        ask("a trial's", first.last_result.get, key)
    (trial,) = run(endless, {"x": [1, 2], "end": 0}, scheduler=ASHAScheduler(), **GOAL).trials
    ask("ASHA's limit", lambda: trial.last_result["training_iteration"])

    pinned = PB2("training_iteration", perturbation_interval=2, hyperparam_bounds={"x": [7, 7]})
    ask("PB2", lambda: run(function, space("a"), scheduler=pinned, **GOAL).trials[0].config["x"])

    for name, bounds in [
        ("qrandint", (0, 3)),
        ("qrandint", (0, 6, 2)),
        ("qlograndint", (1, 4, 1)),
        ("qlograndint", (2, 8, 2)),
        ("randint", (0, 3)),
        ("lograndint", (1, 4)),
        ("quniform", (0, 1, 0.25)),
        ("uniform", (2, 2)),
        ("loguniform", (2, 2)),
    ]:
        ask(
            name, lambda *bounds, name=name: sorted({*getattr(tune, name)(*bounds).sample(size=999)}), *bounds
        )
    for name in ("uniform", "loguniform"):
        ask(f"reversed {name}", lambda name=name: 1 <= getattr(tune, name)(2, 1).sample() <= 2)
    nested = {"a": {"b/c": [1, {"d": 2}], "empty": {}}, "e": 3}
    for flags in itertools.product((False, True), repeat=2):
        ask("flatten_dict", lambda *flags: flatten_dict(nested, "/", *flags), *flags)
    ask("found", lambda: importlib.util.find_spec("ray.tune") is not None)


def ask_about_resuming():
    def attempt(score, **options):
        def edited(config):
            return {"loss": score / config["x"]}

        trials = run(edited, {"x": tune.grid_search([1, 2])}, **GOAL, **options).trials
        return sorted(trial.last_result["loss"] for trial in trials)

    ask("first run", attempt, 1, name="edited")
    ask("resumed after an edit", attempt, 3, name="edited", resume="AUTO")


def ask_about_mlflow():
    from ray.air.integrations.mlflow import setup_mlflow

    def logs(config):
        mlflow = setup_mlflow(
            config, tracking_uri=config["uri"], experiment_name="new", create_experiment_if_not_exists=True
        )
        return {"experiment": mlflow.get_experiment(mlflow.active_run().info.experiment_id).name}

    (trial,) = run(logs, {"uri": Path("mlruns").resolve().as_uri()}).trials
    ask("setup_mlflow", trial.last_result.get, "experiment")


if __name__ == "__main__":
    threads = {"env_vars": {"OMP_NUM_THREADS": "3"}}
    ray.init(num_cpus=1, num_gpus=1, include_dashboard=False, runtime_env=threads)
    try:
        ask_about_picks()
        ask_about_settings()
        ask_about_resuming()
        ask_about_mlflow()
    finally:
        ray.shutdown()
        Path(sys.argv[1]).write_text(json.dumps(answers, indent=0, default=repr))
