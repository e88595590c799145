import keras
import numpy as np
import pytest

import tune
from tune.compat.ray.air.integrations.keras import ReportCheckpointCallback
from tune.integration.keras import TuneReportCallback, TuneReportCheckpointCallback

X = np.linspace(-1, 1, 8, dtype="float32")[:, None]


def fit(callback, epochs, model=None):
    if model is None:
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.1), "mse")
    model.fit(
        X, 3 * X, batch_size=4, epochs=epochs, validation_data=(X, 3 * X), callbacks=[callback], verbose=0
    )


def only_result(trainable, **options):
    (result,) = tune.ResultGrid(tune.run(trainable, **{"verbose": 0, "executor": "inline", **options}))
    return result


def test_a_retried_trial_goes_on_with_its_model_and_optimizer():
    def train(config):
        callback = TuneReportCheckpointCallback({"error": "val_loss"}, filename="net", frequency=2)
        if (checkpoint := tune.get_checkpoint()) is None:
            fit(callback, 3)
            raise RuntimeError("once")
        fit(callback, 100, callback.get_model(checkpoint, "net"))

    result = only_result(train, max_failures=1, stop={"training_iteration": 4}, executor="local")
    assert keras.backend.backend() == "torch"
    assert result.metrics_dataframe["error"].is_monotonic_decreasing
    assert [metrics["training_iteration"] for _, metrics in result.best_checkpoints] == [2, 4]
    model = TuneReportCheckpointCallback.get_model(result.checkpoint, "net")
    assert int(model.optimizer.iterations.numpy()) == 8
    assert model.evaluate(X, 3 * X, verbose=0) == pytest.approx(result.metrics["error"], rel=1e-4)


def test_a_report_for_each_batch_can_stop_the_trial():
    result = only_result(
        lambda _: fit(TuneReportCallback(on="train_batch_end"), 9), stop={"training_iteration": 5}
    )
    assert len(result.metrics_dataframe["loss"].dropna()) == 5
    assert result.checkpoint is None


def test_reporting_and_saving_in_different_hooks():
    result = only_result(lambda _: fit(ReportCheckpointCallback(checkpoint_on="train_end"), 2))
    assert [metrics["training_iteration"] for _, metrics in result.best_checkpoints] == [3]
    assert result.metrics["val_loss"] == result.metrics_dataframe["val_loss"][1]


def test_mistakes_are_named():
    with pytest.raises(tune.ConfigError, match="Did you mean 'epoch_end'"):
        TuneReportCallback(on="epochend")
    with pytest.raises(tune.TuneError, match="Did you mean 'val_loss'"):
        fit(TuneReportCallback("val-loss"), 1)


@pytest.mark.parametrize("new_rate", [0.1, 0.4])
def test_a_restored_model_has_the_configs_settings_and_keeps_its_decay(new_rate):
    def train(config):
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(config["lr"], momentum=config["momentum"]), "mse", metrics=["mae"])
        callback = TuneReportCheckpointCallback()
        finished = callback.restore(model)
        seen.append((finished, float(model.optimizer.learning_rate.numpy()), model.optimizer.momentum))
        halving = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
        model.fit(
            X, 3 * X, initial_epoch=finished, epochs=finished + 2, callbacks=[halving, callback], verbose=0
        )

    seen = []
    result = only_result(train, config={"lr": 0.1, "momentum": 0.5})
    for _ in range(2):
        result = only_result(train, config={"lr": new_rate, "momentum": 0.9}, restore=result.checkpoint.path)
    assert seen[1:] == [(2, pytest.approx(new_rate / 4), 0.9), (4, pytest.approx(new_rate / 16), 0.9)]


def test_restoring_needs_a_built_and_compiled_model():
    with pytest.raises(tune.ConfigError, match="built and compiled"):
        TuneReportCheckpointCallback().restore(keras.Sequential([keras.layers.Dense(1)]))
