"""Lightning on two devices in a trial: CPU processes that meet over gloo on loopback."""

import os
from pathlib import Path

import psutil
import pytest

import tune

SCRIPT = """
import os, pathlib, sys, time
import lightning, torch, tune
from tune.executors import LocalExecutor
from tune.integration.pytorch_lightning import TuneReportCheckpointCallback

class Model(lightning.LightningModule):
    def __init__(self, config):
        super().__init__()
        self.config, self.weight = config, torch.nn.Parameter(torch.zeros(1))

    def on_train_start(self):
        pathlib.Path(f"rank_{os.getpid()}").touch()
        while len(list(pathlib.Path().glob("rank_*"))) < 4:  # Two trials are under way at once.
            time.sleep(0.05)

    def training_step(self, batch):
        if self.config["fate"] == f"rank {self.global_rank} fails" and self.current_epoch == 1:
            raise ValueError("a bad batch")
        return self.weight.sum()

    def validation_step(self, batch):
        self.log("lr", self.config["lr"], sync_dist=True)
        self.log("weight", self.weight.sum(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.config["lr"])

def train(config):
    data = torch.utils.data.DataLoader(torch.zeros(2))
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, max_epochs=1000 if config["fate"] == "stopped" else 3, logger=False,
        enable_checkpointing=False, enable_progress_bar=False, callbacks=[TuneReportCheckpointCallback()],
    )
    trainer.fit(Model(config), data, data)

tune.run(
    train,
    config={"lr": tune.uniform(0.1, 1), "fate": tune.grid_search(sys.argv[1:])},
    stop=lambda _, result: result["config"]["fate"] == "stopped" and result["training_iteration"] == 2,
    executor=LocalExecutor(cpus=2),
    raise_on_failed_trial=False,
)
"""


def test_all_ranks_train_one_config_report_once_and_end_together(python, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("MASTER_ADDR", "127.0.0.1")
    endings = {
        "completes": ("completed", 3),
        "stopped": ("stop", 2),
        "rank 0 fails": ("error", 1),
        "rank 1 fails": ("error", 1),
    }
    Path("search.py").write_text(SCRIPT)
    python("search.py", *endings)

    ranks = [int(path.name.removeprefix("rank_")) for path in Path().glob("rank_*")]
    assert len(ranks) == 8 and not any(map(psutil.pid_exists, ranks))
    assert os.listdir("tune_results") == ["train"]
    analysis = tune.ExperimentAnalysis("tune_results/train")
    for trial, frame in zip(analysis.trials, analysis.trial_dataframes.values(), strict=True):
        lr, (reason, steps) = trial.config["lr"], endings[trial.config["fate"]]
        assert trial.stop_reason == reason
        assert list(frame["lr"]) == pytest.approx([lr] * steps)
        assert list(frame["weight"]) == pytest.approx([-lr * step for step in range(1, steps + 1)])
        assert os.listdir(trial.checkpoint.path) == ["checkpoint"]
        assert (trial.error or "").endswith("ValueError: a bad batch") == (reason == "error")
