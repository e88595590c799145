import pytest
from cli_helpers import cli, cli_json, dry_run, mistakes, write

TRAIN = """
import random
import tune

def train(config):
    return {"loss": config["lr"] + random.Random(tune.get_context().seed).random() * config["lr"] / 9}
"""
FILE = """
run: train.py:train
metric: loss
mode: min
seed: 0
num_samples: 3
config:
  lr: {loguniform: [1e-4, 1e-2]}
  model:
    depth: {randint: [2, 9]}
  steps: {eval: "round(1 / spec.config.lr)"}
baseline:
  lr: 1e-1
  model/depth: null
"""


@pytest.fixture(autouse=True)
def trainable(own_folder_and_modules):
    write("train.py", TRAIN)


def test_a_dry_run_shows_it_first():
    (seen,) = dry_run(FILE)
    assert seen["configs"][0] == {"lr": 0.1, "model": {"depth": None}, "steps": 10}
    assert seen["trials"] == len(seen["configs"]) == 3
    assert cli("run", "e.yaml", "--dry-run").stdout.splitlines()[1].endswith("steps=10  (baseline)")
    (seen,) = dry_run(FILE, "--set", "baseline.model.depth=-1", "--set", "search_alg=auto")
    assert seen["configs"][0]["model"] == {"depth": -1} and len(seen["configs"]) == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("model/depth", "model/dept", "Did you mean 'model/depth'?"),
        ("lr: 1e-1", "lr: {choice: [1]}", "choice belongs in config"),
        ("lr: 1e-1", "lr: 1\n  rate: 1", "baseline has 'rate', which is not in the config"),
    ],
)
def test_a_mistake_has_its_line(old, new, message):
    (line,) = [line for line in mistakes(FILE.replace(old, new)) if message in line]
    assert line.lstrip().startswith("e.yaml:1")


def test_the_commands_answer_alike():
    cli("run", write("e.yaml", FILE))
    folder = "tune_results/e"
    assert "That gain includes luck." in cli("best", folder).stdout
    confirmed = cli_json("confirm", folder, "--top", 1, "--repeats", 3)
    assert [row["is_baseline"] for row in confirmed["verdict"]] == [False, True]
    assert confirmed["baseline"]["outcome"] == "better"
    assert (
        confirmed["baseline"]
        == cli_json("best", folder)["baseline"]
        == cli_json("status", folder)["baseline"]
    )
    assert confirmed["baseline"]["summary"] in cli("status", folder).stdout
    assert len(cli_json("status", folder, "--filter", "is_baseline=true")["trials"]) == 4
