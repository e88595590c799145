"""Scripts that use each library alone, run as commands, against the history that the library kept."""

import json
import sys
from pathlib import Path

import pytest

import tune

KERAS = """
import json, keras, numpy as np
x = np.random.rand(1500, 4)
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
own = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: print(f"epoch {epoch} loss={logs['loss']}"))
history = model.fit(x, x.sum(1), epochs=2, validation_split=0.2).history["loss"]
history += model.fit(x, x.sum(1), epochs=2, validation_split=0.2, callbacks=[own]).history["loss"]
model.evaluate(x, -x.sum(1))
json.dump(history, open("history.json", "w"))
"""
LIGHTGBM = """
import json, lightgbm, numpy as np
x, history = np.random.rand(200, 4), {}
sets = [lightgbm.Dataset(part, part.sum(1)) for part in (x[:100], x[100:])]
callbacks = [lightgbm.log_evaluation(), lightgbm.record_evaluation(history)]
lightgbm.train({"objective": "l2", "num_threads": 1}, sets[0], 4, valid_sets=sets, callbacks=callbacks)
json.dump(history["valid_1"]["l2"], open("history.json", "w"))
"""
XGBOOST = """
import json, numpy as np, xgboost
x = np.random.rand(200, 4)
history = xgboost.cv({"nthread": 1}, xgboost.DMatrix(x, x.sum(1)), 4, verbose_eval=True, as_pandas=False)
json.dump([float(each) for each in history["test-rmse-mean"]], open("history.json", "w"))
"""


def run(run_here, script, metric):
    Path("fit.py").write_text(script)
    return run_here(tune.command([sys.executable, "fit.py"]), metric=metric, mode="min")


@pytest.mark.parametrize(
    ("script", "metric"),
    [(KERAS, "loss"), (LIGHTGBM, "valid_1's l2"), (XGBOOST, "test-rmse")],
    ids=["keras", "lightgbm", "xgboost"],
)
def test_the_printed_curve_is_the_librarys_history(run_here, script, metric):
    (curve,) = run(run_here, script, metric).trial_dataframes.values()
    history = json.loads(Path("history.json").read_text())
    assert list(curve[metric]) == pytest.approx(history, abs=1e-4)


def test_lightgbms_two_data_sets_are_offered_by_name(run_here):
    with pytest.raises(tune.TuneError, match='''"training's l2", "valid_1's l2"'''):
        run(run_here, LIGHTGBM, "l2")
