import itertools
from pathlib import Path

import pytest
from cli_helpers import cli, cli_json, mistakes, write

import tune
from tune.schedulers import ASHAScheduler

TIMED = """
    import time
    def train(config):
        began = time.monotonic()
        time.sleep(0.05)
        return {"began": began, "ended": time.monotonic(), "who": WHO}
    WHO = "%s"
"""


def echo(config):
    return {"loss": config["x"]}


def test_they_share_one_machine_and_keep_their_own_files():
    write("project/a/train.py", TIMED % "a")
    write("project/b/train.py", TIMED % "b")
    write(
        "project/both.yaml",
        """
        a: {run: a/train.py:train, num_samples: 3, storage_path: out, executor: {type: local, cpus: 1}}
        b: {run: b/train.py:train, num_samples: 3, storage_path: out}
        """,
    )
    results = [
        trial.last_result for trial in tune.run_experiments(Path("project/both.yaml"), loggers=[], verbose=0)
    ]
    assert [result["who"] for result in results] == list("aaabbb")
    spans = sorted((result["began"], result["ended"]) for result in results)
    assert all(first[1] <= second[0] for first, second in itertools.pairwise(spans))
    assert [each["name"] for each in cli_json("ls", "project/out")] == ["a", "b"]


@pytest.mark.parametrize("name", ["random", "tune", "my-model.v2"])
def test_a_file_may_have_any_name(name):
    write(
        f"code/{name}.py",
        "import random, tune, sibling\ndef train(config): return random.random() + sibling.N",
    )
    write("code/sibling.py", "N = 5")
    (trial,) = tune.run_experiments(write("e.yaml", f"run: code/{name}.py:train\nloggers: []"), verbose=0)
    assert 5 <= trial.last_result["_metric"] < 6


def test_none_starts_unless_all_can():
    found = mistakes(
        """
        good: {command: echo loss=1, executor: {type: local, cpus: 2}}
        greedy: {command: echo loss=1, resources_per_trial: {cpu: 3}}
        other: {command: echo loss=1, executor: {type: local, cpus: 4}}
        """,
        "--resume",
    )
    assert found[0].startswith("e.yaml:2: ") and "`executor: {type: local, cpus: 3}`" in found[0]
    assert found[1].startswith("e.yaml:3: ") and "share the machine" in found[1]


def test_one_failure_leaves_the_other_to_finish():
    write("e.yaml", "bad: {command: 'false', fail_fast: true}\ngood: {command: echo loss=1, num_samples: 2}")
    assert "[bad]" in cli("run", "e.yaml", "--executor", "inline", code=1).stderr
    assert [(each["state"], each["counts"]["TERMINATED"]) for each in cli_json("ls")] == [
        ("failed", 0),
        ("finished", 2),
    ]


def test_dicts_take_domains_in_either_spelling_and_each_gets_its_own_scheduler():
    trials = tune.run_experiments(
        {
            "low": {"run": echo, "env": "A", "config": {"x": {"grid_search": [1, 2]}, "pair": (1, 2)}},
            "high": {"run": echo, "repeat": 2, "config": {"x": {"randint": [7, 8]}, "y": tune.choice(["z"])}},
        },
        scheduler=(scheduler := ASHAScheduler(max_t=4)),
        metric="loss",
        mode="min",
        executor="inline",
        verbose=0,
    )
    assert [trial.config for trial in trials] == [
        *({"x": x, "pair": (1, 2), "env": "A"} for x in (1, 2)),
        *[{"x": 7, "y": "z"}] * 2,
    ]
    assert "env" in scheduler.context.space.tree


def test_an_experiment_object_takes_its_config_as_run_does():
    config = {"x": 1, "init": {"uniform": [2, 1]}}
    (trial,) = tune.run_experiments(
        tune.Experiment("config", echo, config=config, executor="inline"), verbose=0
    )
    assert (trial.config, Path(trial.experiment_path).name) == (config, "config")


@pytest.mark.parametrize(
    ("experiments", "words"),
    [
        (echo, "takes a file's path"),
        ({}, "takes a file's path"),
        ([tune.Experiment("a", echo)] * 2, "name of its own"),
        ({"a": {"run": echo, "num_sample": 2}}, "Did you mean 'num_samples'"),
        ({"a": {"run": echo, "config": {"x": {"unifrom": [0, 1]}}}}, "Did you mean 'uniform'"),
    ],
)
def test_bad_input(experiments, words):
    with pytest.raises(tune.ConfigError, match=words):
        tune.run_experiments(experiments)
