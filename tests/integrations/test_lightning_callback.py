import importlib
import os

import pytest
import torch
from torch.utils.data import DataLoader

import tune
from tune.integration.pytorch_lightning import TuneReportCallback, TuneReportCheckpointCallback


def fit(package, callback, epochs, fail_in=None):
    lightning, checkpoint = importlib.import_module(package), tune.get_checkpoint()

    class Shrinking(lightning.LightningModule):
        """Each batch halves the weight."""

        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.25)

        def training_step(self, batch):
            if self.current_epoch == fail_in and checkpoint is None:
                raise RuntimeError("once")
            self.log("batches", float(self.global_step + 1))
            return self.weight**2

        def validation_step(self, batch):
            self.log_dict({"weight": self.weight, "epoch": float(self.current_epoch)})

    trainer = lightning.Trainer(
        max_epochs=epochs,
        callbacks=[callback],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    path = checkpoint and os.path.join(checkpoint.path, "checkpoint")
    trainer.fit(Shrinking(), DataLoader([0, 0]), DataLoader([0]), ckpt_path=path)


def only_result(trainable, **options):
    (result,) = tune.ResultGrid(tune.run(trainable, verbose=0, executor="inline", **options))
    return result


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
@pytest.mark.parametrize("hook", ["validation_end", "train_epoch_end"])
def test_a_retried_trial_repeats_and_skips_no_epoch(package, hook):
    result = only_result(lambda _: fit(package, TuneReportCheckpointCallback(on=hook), 4, 2), max_failures=1)
    assert list(result.metrics_dataframe["epoch"]) == [0, 1, 2, 3]
    assert list(result.metrics_dataframe["weight"]) == [4**-1, 4**-2, 4**-3, 4**-4]
    assert torch.load(os.path.join(result.checkpoint.path, "checkpoint"))["state_dict"]["weight"] == 4**-4


def test_renamed_metrics_for_each_batch_until_the_run_stops_it():
    callback = TuneReportCallback({"seen": "batches"}, on="train_batch_end")
    result = only_result(lambda _: fit("lightning.pytorch", callback, 100), stop={"seen": 3})
    assert list(result.metrics_dataframe["seen"]) == [1, 2, 3]
    assert result.checkpoint is None and "weight" not in result.metrics


def test_the_module_also_goes_by_lightnings_newer_name():
    assert importlib.import_module("tune.integration.lightning").TuneReportCallback is TuneReportCallback


def test_mistakes_are_named():
    with pytest.raises(tune.ConfigError, match="Did you mean 'validation_end'"):
        TuneReportCallback(on="validation_ends")
    with pytest.raises(tune.TuneError, match="Did you mean 'weight'"):
        fit("lightning.pytorch", TuneReportCallback("wieght"), 1)
