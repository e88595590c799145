"""Tensors, models and notebooks, as a resume sees them."""

import os
import subprocess
import sys
import textwrap

import pytest
import torch

import tune
from tune.fingerprint.taking import take


def digest(data):
    trainable = tune.with_parameters(lambda config, data: data, data=data)
    return take(trainable, {}, in_processes=True).parts["parameter data"]


def seeded_model(seed):
    torch.manual_seed(seed)
    return torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))


@pytest.mark.parametrize(
    "make",
    [
        lambda n: torch.tensor(n),
        lambda n: torch.tensor([[0.0, n]], requires_grad=True).T,
        lambda n: torch.tensor([n], dtype=torch.bfloat16),
        lambda n: torch.tensor([n == 1]),
        lambda n: torch.tensor([[0, n]]).to_sparse(),
        lambda n: torch.utils.data.DataLoader(torch.utils.data.TensorDataset(torch.ones(n)), shuffle=True),
        seeded_model,
    ],
)
def test_torch_data_is_known_by_its_contents(make):
    assert digest(make(1)) == digest(make(1)) != digest(make(2))


def test_a_notebook_resumes_after_its_cells_run_again_and_after_a_restart(tmp_path):
    source = """
        import sys
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        def run(*cells):
            return [shell.run_cell(cell, store_history=True).error_in_exec for cell in cells][-1]
        train = "def train(config):\\n    return math.sqrt(SCALE)"
        search = "tune.run(train, resume=True, verbose=0);"
        if sys.argv[1] == "first":
            assert run("import math, tune", "SCALE = 4", train, search) is None
        assert run(f"import math, tune\\nSCALE = 4\\n# Again.\\n{train}", search) is None
        assert "the function train has changed" in str(run(train + " + 1", search))
        """
    for when in ("first", "second"):
        words = [sys.executable, "-c", textwrap.dedent(source), when]
        environment = {**os.environ, "IPYTHONDIR": str(tmp_path)}
        done = subprocess.run(
            words, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, done.stdout + done.stderr
