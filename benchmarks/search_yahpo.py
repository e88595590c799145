"""Two scenarios of YAHPO Gym (Pfisterer et al., 2022, arXiv:2109.03670): models of real training runs.

They are read from a copy of the `yahpo_data` repository, which has a folder for each scenario.
"""

import json
import os
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from search_problems import CACHE, Axis, drawn

EPOCHS = 52
_TASK = {"lcbench": "OpenML_task_id", "rbv2_xgboost": "task_id"}
_NUMBERS = {
    "lcbench": "epoch batch_size learning_rate momentum weight_decay num_layers max_units max_dropout",
    "rbv2_xgboost": "nrounds eta gamma lambda alpha subsample max_depth min_child_weight colsample_bytree "
    "colsample_bylevel rate_drop skip_drop trainsize repl",
}
_CHOICES = {"lcbench": [], "rbv2_xgboost": ["booster", "num.impute.selected.cpo"]}
_FIXED = {"epoch": EPOCHS, "trainsize": 1, "repl": 10}
_RANDOM_CONFIGS = 4000
_GENERATIONS = 60


@cache
def _model(path):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It reports to its maker otherwise, from the import on.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(str(path), options)


class Surrogate:
    """One task of a scenario. The loss is the error, and the score the regret in per cent."""

    steps = EPOCHS

    def __init__(self, folder, scenario, place):
        self.family = scenario
        self._folder = Path(folder) / scenario
        space = json.loads((self._folder / "config_space.json").read_text())
        self._codes = json.loads((self._folder / "encoding.json").read_text())
        self._parameters = {each["name"]: each for each in space["hyperparameters"]}
        self._task = self._parameters.pop(_TASK[scenario])["choices"][place]
        self.name = f"{scenario}-{self._task}"
        self.names = [name for name in self._parameters if name not in _FIXED]
        self._boosters = {
            each["child"]: each.get("values") or [each["value"]] for each in space["conditions"]
        }
        self.axes = [_axis(self._parameters[name])._replace(when=self._when(name)) for name in self.names]

    def _when(self, name):
        if name not in self._boosters:
            return None
        options = self._parameters["booster"]["choices"]
        return self.names.index("booster"), [options.index(each) for each in self._boosters[name]]

    def _outputs(self, configs, **given):
        """`given` has a value for each config, in place of a fixed one."""
        count = len(configs)
        values = _FIXED | dict(zip(self.names, np.array(configs, dtype=float).T, strict=True)) | given
        codes = [np.full(count, self._codes[_TASK[self.family]][self._task])]
        for name in _CHOICES[self.family]:
            values[name] = np.array(self._parameters[name]["choices"])[values[name].astype(int)]
            codes.append([self._codes[name][text] for text in values[name]])
        for name, boosters in self._boosters.items():
            values[name] = np.where(np.isin(values["booster"], boosters), values[name], 0)
        numbers = [np.broadcast_to(values[name], count) for name in _NUMBERS[self.family].split()]
        inputs = {
            "x_cat": np.column_stack(codes).astype("i4"),
            "x_cont": np.column_stack(numbers).astype("f4"),
        }
        return _model(self._folder / "model.onnx").run(None, inputs)[0].astype(float)

    def losses_of(self, configs, **given):
        outputs = self._outputs(configs, **given)
        return 100 - outputs[:, 1] if self.family == "lcbench" else 100 * (1 - outputs[:, 0])

    def loss(self, x):
        return float(self.losses_of([x])[0])

    def curve(self, x):
        return self.losses_of([x] * EPOCHS, epoch=np.arange(1, EPOCHS + 1))

    def seconds(self, x, seed):
        """How long LCBench took to train it, whatever the seed."""
        return float(self._outputs([x])[0, 0])

    @cached_property
    def _scale(self):
        """The best known loss, and a random config's median."""
        path = CACHE / f"scale-{self.name}.json"
        if not path.exists():
            generator = np.random.default_rng(0)
            configs = np.array([drawn(self, generator) for _ in range(_RANDOM_CONFIGS)])
            losses = self.losses_of(configs)
            best = self._evolved(configs[np.argsort(losses)[:200]], generator)
            CACHE.mkdir(exist_ok=True)
            path.write_text(json.dumps([best, np.median(losses)]))
        return json.loads(path.read_text())

    def _evolved(self, parents, generator):
        """The least loss that differential evolution finds, on LCBench at any epoch."""
        logs = np.array([axis.log for axis in self.axes])
        whole = np.array([axis.kind != "float" for axis in self.axes])
        low, high = np.array([(axis.low, axis.high) for axis in self.axes]).T
        losses = self.losses_of(parents)
        for _ in range(_GENERATIONS):
            places = np.log(parents, where=logs, out=parents.copy())
            leaders = places[generator.choice(np.argsort(losses)[:20], len(places))]
            places += 0.7 * (leaders - places + generator.permutation(places) - generator.permutation(places))
            children = np.clip(np.exp(places, where=logs, out=places), low, high)
            children = np.where(whole, children.round(), children)
            is_better = (scores := self.losses_of(children)) < losses
            parents[is_better] = children[is_better]
            losses[is_better] = scores[is_better]
        if self.family == "lcbench":
            return min(self.curve(x).min() for x in parents)
        return losses.min()

    def score(self, loss):
        best, median = self._scale
        return 100 * (loss - best) / (median - best)


def _axis(parameter):
    if parameter["type"] == "categorical":
        return Axis("choice", 0, len(parameter["choices"]) - 1)
    kind = parameter["type"].removeprefix("uniform_")
    return Axis(kind, parameter["lower"], parameter["upper"], parameter["log"])


@cache
def surrogates(folder, scenario, for_choosing=False):
    """Eight tasks. Defaults are chosen on those at places 0, 4, 8, ... and reported on 2, 6, 10, ..."""
    tasks = [Surrogate(folder, scenario, 4 * index + (0 if for_choosing else 2)) for index in range(8)]
    for task in tasks:
        task.others = [other for other in tasks if other is not task]
    return tasks
