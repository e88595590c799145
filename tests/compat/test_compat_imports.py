"""Ray Tune's import paths."""

import importlib
import pickle
import re
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest

import tune
from tune.compat.lacking import LACKING, lacking_names, way_round_for


def modules_in(folder, package):
    files = sorted((Path(tune.__file__).parent / folder).rglob("*.py"))
    names = (file.relative_to(Path(tune.__file__).parent / folder).with_suffix("") for file in files)
    return [".".join([package, *name.parts]).removesuffix(".__init__") for name in names]


MODULES = [*modules_in("compat/modules", "tune"), *modules_in("compat/ray", "tune.compat.ray")]
NEEDING_HEAVY_LIBRARIES = ("keras", "lightning", "mlflow")


def printed_by(code):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()


@pytest.mark.parametrize("name", [name for name in MODULES if not name.endswith(NEEDING_HEAVY_LIBRARIES)])
def test_every_old_module_imports(name):
    module = importlib.import_module(name)
    assert pickle.loads(cloudpickle.dumps(module)) is module


def test_the_manual_lists_the_import_paths_that_there_are():
    page = (Path(__file__).parents[2] / "docs/migrating.md").read_text()
    table = page.partition("## Import paths")[2].partition("\n## ")[0]
    listed = {
        f"{package.replace('ray', 'tune.compat.ray')}.{name}"
        for package, row in re.findall(r"^\| `([\w.]+)`.*?\|(.*)", table, re.MULTILINE)
        for name in re.findall(r"`([\w.]+)`", row)
    }
    only_packages = {"tune.compat.ray", "tune.compat.ray.air.integrations", "tune.execution"}
    assert listed == {name for name in MODULES if not way_round_for(name)} - only_packages


def test_every_old_top_level_name_is_there():
    assert all(callable(getattr(tune, name)) for name in tune._PLACES)


def test_an_old_module_is_an_attribute_of_its_package_before_it_is_imported():
    code = (
        "import tune; from tune.compat import ray; "
        "print(tune.track.log.__name__, tune.search.sample.Domain.__name__, ray.air.session.report.__name__)"
    )
    assert printed_by(code) == ["report", "Domain", "report"]


def test_old_paths_lead_to_todays_objects():
    from tune.analysis import ExperimentAnalysis
    from tune.error import TuneError
    from tune.result import TRAINING_ITERATION
    from tune.schedulers.hb_bohb import HyperBandForBOHB
    from tune.suggest import ConcurrencyLimiter
    from tune.suggest.basic_variant import BasicVariantGenerator
    from tune.trial import Trial

    assert (ExperimentAnalysis, TuneError, Trial) == (tune.ExperimentAnalysis, tune.TuneError, tune.Trial)
    assert ConcurrencyLimiter is tune.search.ConcurrencyLimiter
    assert BasicVariantGenerator is tune.search.BasicVariantGenerator
    assert HyperBandForBOHB is tune.schedulers.HyperBandForBOHB
    assert TRAINING_ITERATION == "training_iteration"


def test_old_paths_import_in_a_worker():
    def imports(config):
        from tune.logger import pretty_print
        from tune.result import DONE

        return {"text": pretty_print({"a": 1}), DONE: True}

    assert tune.run(imports, verbose=0).trials[0].last_result["text"] == "a: 1\n"


@pytest.mark.parametrize("name", [name for name in LACKING if not name.rpartition(".")[2].isupper()])
def test_what_is_lacking_imports_and_then_names_the_way_round(name):
    module, _, last = name.rpartition(".")
    missing = lacking_names(module)(last)
    for use in (missing, lambda: missing.anything):
        with pytest.raises(tune.TuneError, match=f"does not have ray.*{last}") as caught:
            use()
        assert LACKING[name] in str(caught.value)


@pytest.mark.parametrize(
    "place",
    [
        "tune.compat.ray.train.xgboost:XGBoostTrainer",
        "tune.compat.ray.train.data_parallel_trainer:DataParallelTrainer",
        "tune.compat.ray.train.sklearn:SklearnTrainer",
        "tune.compat.ray.air.config:ScalingConfig",
        "tune.compat.ray.air.callbacks.wandb:WandbLoggerCallback",
        "tune.compat.ray.air.integrations.wandb:WandbLoggerCallback",
        "tune.execution.tune_controller:TuneController",
        "tune.trial_runner:TrialRunner",
        "tune.schedulers:ResourceChangingScheduler",
        "tune.search:Repeater",
        "tune.suggest:Repeater",
        "tune.integration.comet:CometLoggerCallback",
        "tune.logger.aim:AimLoggerCallback",
        *(
            f"tune.{package}.{name}:Search"
            for package in ("search", "suggest")
            for name in ("ax", "dragonfly", "flaml", "hebo", "sigopt", "zoopt")
        ),
    ],
)
def test_what_the_manual_lists_as_lacking_imports_without_the_launcher(place):
    module, _, name = place.partition(":")
    missing = getattr(importlib.import_module(module), name)
    with pytest.raises(tune.TuneError, match=f"does not have ray.*{name}"):
        missing()


def test_a_trainer_cannot_be_made_or_subclassed():
    from tune.compat.ray.train.torch import TorchTrainer

    with pytest.raises(tune.TuneError, match=r"ray.train.torch.TorchTrainer.*tune.report"):
        TorchTrainer(print)
    with pytest.raises(tune.TuneError, match="does not have"):
        tune.run(TorchTrainer)
    with pytest.raises(tune.TuneError, match="TorchTrainer"):

        class Mine(TorchTrainer):
            pass


def test_a_constant_that_would_be_ignored_does_not_import():
    with pytest.raises(ImportError, match=r"SHOULD_CHECKPOINT.*checkpoint_freq"):
        from tune.result import SHOULD_CHECKPOINT  # noqa: F401


def test_a_misspelt_name_is_still_an_error():
    with pytest.raises(AttributeError, match="Did you mean 'Tuner'"):
        tune.Tunner  # noqa: B018
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("tune.sugest")


def test_importing_tune_loads_nothing_of_compat():
    assert (
        printed_by("import sys, tune; print(*(name for name in sys.modules if 'tune.compat' in name))") == []
    )


def test_translating_loads_no_library():
    libraries = "{'ray', 'numpy', 'pandas', 'torch'}"
    assert printed_by(f"import sys, tune.compat.translate; print(*{libraries} & sys.modules.keys())") == []


@pytest.mark.parametrize("first", ["tune.core.trial", "tune.compat.results", "tune.compat.attributes"])
def test_old_attributes_do_not_depend_on_the_order_of_imports(first):
    code = f"import {first}, tune; print(bool(tune.Trial.logdir), bool(tune.ExperimentAnalysis.best_logdir))"
    assert printed_by(code) == ["True", "True"]


@pytest.mark.parametrize(
    ("module", "library"),
    [("xgboost", "xgboost"), ("lightgbm", "lightgbm"), ("keras", "keras"), ("mlflow", "mlflow")],
)
def test_an_integration_without_its_library_says_what_to_install(module, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"tune.integration.{module}", raising=False)
    with pytest.raises(ImportError, match=f"pip install {library}"):
        importlib.import_module(f"tune.integration.{module}")


def test_an_algorithm_without_rllib_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray.rllib", None)
    with pytest.raises(tune.TuneError, match=r'PPO.*pip install "ray\[rllib\]"'):
        tune.run("PPO", config={"env": "CartPole-v1"})


def test_a_registered_name_comes_before_rllibs(monkeypatch):
    monkeypatch.setattr("tune.spec.named._TRAINABLES", {})
    tune.register_trainable("PPO", lambda config: {"mine": 1})
    assert tune.run("PPO", verbose=0, executor="inline").trials[0].last_result["mine"] == 1
