"""Installs the oldest versions that pyproject.toml allows, with the newest of everything else."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HOME = os.path.expanduser("~")  # The real one, which has pip's settings.

USE = """
import tensorboard.default, tune
from tune.search.bayesopt import BayesOptSearch
from tune.search.hyperopt import HyperOptSearch
from tune.search.nevergrad import NevergradSearch
from tune.search.optuna import OptunaSearch
from tune.search.skopt import SkOptSearch

assert tensorboard.default.get_plugins()
for searcher in ("gp", "tpe", BayesOptSearch(), HyperOptSearch(), NevergradSearch(), OptunaSearch(), SkOptSearch()):
    analysis = tune.run(
        lambda config: {"loss": config["x"] ** 2},
        config={"x": tune.uniform(-1, 1)},
        metric="loss",
        mode="min",
        search_alg=searcher,
        num_samples=13,
        executor="inline",
    )
    assert len(analysis.dataframe()) == 13
"""


@pytest.mark.timeout(900)
def test_the_lower_bounds_work(tmp_path, examples, require):
    require(sys.version_info < (3, 12), "Python 3.11, as the oldest versions have no wheels for newer ones")

    def call(*command):
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=environment)
        assert done.returncode == 0, done.stdout + done.stderr

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = (project["optional-dependencies"][name] for name in ("demo", "ray", "report", "search"))
    oldest = [each.replace(">=", "==") for group in (project["dependencies"], *extras) for each in group]
    environment, programs = {**os.environ, "HOME": HOME, "PYTHONPATH": ""}, tmp_path / "venv/bin"
    call(sys.executable, "-m", "venv", programs.parent)
    call(programs / "pip", "install", "--no-compile", "--upgrade", "setuptools", *oldest, ROOT)
    call(programs / "tensorboard", "--version")
    call(programs / "python", "-c", USE)
    call(programs / "tune-hpo", "run", examples / "digits.yaml", "--set", "num_samples=3")
    call(programs / "tune-hpo", "report", "tune_results/digits")
    call(programs / "python", examples / "digits.py", "tune_results/digits")
