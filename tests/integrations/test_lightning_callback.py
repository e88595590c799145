import importlib
import os

import lightning
import pytest
import torch
from torch.optim import lr_scheduler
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


class Counting(lightning.LightningModule):
    """Logs the epoch's number in every way, and the optimizer's settings."""

    def __init__(self, lr=0.1, momentum=0.5, schedule=None):
        super().__init__()
        self.weight, self.settings = torch.nn.Parameter(torch.ones(())), (lr, momentum, schedule)

    def configure_optimizers(self):
        lr, momentum, schedule = self.settings
        optimizer = torch.optim.SGD(self.parameters(), lr=lr, momentum=momentum)
        return [optimizer], [schedule(optimizer)] if schedule else []

    def training_step(self, batch):
        group = self.trainer.optimizers[0].param_groups[0]
        self.log_dict({"lr": group["lr"], "momentum": group["momentum"]})
        self.log("averaged", float(self.current_epoch), on_step=False, on_epoch=True)
        return self.weight**2

    def validation_step(self, batch):
        self.log("validated", float(self.current_epoch))

    def on_train_batch_end(self, *_):
        self.log("batches", float(self.global_step))

    def on_validation_epoch_end(self):
        self.log("after_validation", float(self.current_epoch))

    def on_train_epoch_end(self):
        self.log("after_training", float(self.current_epoch))


def count(callback, module=None, epochs=3, **settings):
    def train(config):
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
        trainer = lightning.Trainer(max_epochs=epochs, callbacks=[callback], **quiet, **settings)
        path = (checkpoint := tune.get_checkpoint()) and os.path.join(checkpoint.path, "checkpoint")
        trainer.fit(module or Counting(), DataLoader([0] * 4), DataLoader([0]), ckpt_path=path)

    return train


def column(result, name):
    return [None if value != value else value for value in result.metrics_dataframe[name]]


@pytest.mark.parametrize("hook", ["validation_end", "validation_epoch_end", "train_epoch_end"])
@pytest.mark.parametrize("settings", [{}, {"limit_train_batches": 2}])
def test_every_value_is_this_epochs_however_it_is_logged(hook, settings, pausing):
    names, module = ["averaged", "validated", "after_validation", "after_training"], Counting()
    result = only_result(
        count(TuneReportCheckpointCallback(names, on=hook), module, **settings), scheduler=pausing(2)
    )
    assert [column(result, name) for name in names] == [[0, 1, 2]] * 4
    for checkpoint, metrics in result.best_checkpoints:
        assert torch.load(os.path.join(checkpoint.path, "checkpoint"))["epoch"] == metrics["after_training"]
    assert not [name for name in vars(module) if name.startswith("on_")]


def test_a_value_that_this_epoch_has_not_logged_is_left_out(pausing):
    callback = TuneReportCheckpointCallback(["averaged", "validated"])
    result = only_result(count(callback, val_check_interval=2), scheduler=pausing(3))
    assert column(result, "averaged") == [None, 0, None, 1, None, 2]
    assert column(result, "validated") == [0, 0, 1, 1, 2, 2]

    callback = TuneReportCallback(["averaged", "validated"], on="train_epoch_end")
    result = only_result(count(callback, epochs=4, check_val_every_n_epoch=2))
    assert column(result, "validated") == [None, 1, None, 3]


def test_a_batchs_report_has_what_the_modules_own_hook_logs():
    result = only_result(count(TuneReportCallback(["batches", "averaged"], on="train_batch_end"), epochs=2))
    assert column(result, "batches") == list(range(1, 9))
    assert column(result, "averaged") == [None] * 4 + [0] * 4


@pytest.mark.parametrize(
    "schedule",
    [
        None,
        lambda optimizer: lr_scheduler.ExponentialLR(optimizer, 0.5),
        lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 6),
        lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda epoch: epoch / 5),
        lambda optimizer: lr_scheduler.SequentialLR(
            optimizer, [lr_scheduler.ConstantLR(optimizer, 0.5, 3), lr_scheduler.StepLR(optimizer, 1)], [3]
        ),
    ],
    ids=["constant", "exponential", "cosine", "warm-up", "sequential"],
)
def test_new_settings_take_the_schedule_up_where_it_was(schedule):
    def run(lr, momentum, epochs, **options):
        module = Counting(lr, momentum, schedule)
        return only_result(count(TuneReportCheckpointCallback(), module, epochs), **options)

    donor = run(0.1, 0.5, 2)
    clone, unbroken = run(0.3, 0.25, 5, restore=donor.checkpoint.path), run(0.3, 0.25, 5)
    assert column(clone, "lr") == pytest.approx(column(unbroken, "lr")[2:])
    assert column(clone, "momentum") == [0.25] * 3


@pytest.mark.parametrize(
    ("hook", "reports"),
    [
        ("fit_end", 1),
        ("train_end", 1),
        ("validation_batch_end", 2),
        ("test_batch_end", 3),
        ("test_epoch_end", 1),
        ("test_end", 1),
    ],
)
def test_the_other_hooks_report(hook, reports):
    class Tested(Counting):
        test_step = Counting.validation_step

    def train(config):
        count(callback, module := Tested(), epochs=2)(config)
        lightning.Trainer(callbacks=[callback], logger=False).test(module, DataLoader([0] * 3))

    callback = TuneReportCheckpointCallback(on=hook)
    result = only_result(train)
    assert len(result.metrics_dataframe) == len(result.best_checkpoints) == reports
    assert "validated" in result.metrics or hook == "test_batch_end"
