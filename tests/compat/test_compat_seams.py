"""Older spellings cost nothing until they are used, and change none of our classes when they are.

Each test has an interpreter of its own, since any other test may have loaded `tune.compat` here.
"""

import json
import sys
import textwrap
from pathlib import Path

import pytest

LOADED = """
import json, sys
import tune

def loaded():
    modules = [(name, getattr(module, "__file__", None) or "") for name, module in list(sys.modules.items())]
    packages = ("tune.compat", "tune.integration")
    return [name for name, file in modules if name.startswith(packages) or "/tune/compat/" in file]
"""


def last_json(output):
    return json.loads(output.splitlines()[-1])


def test_tune_installs_no_import_hook(run_script):
    script = """
        import builtins, sys

        def hooks():
            return [*sys.meta_path, *sys.path_hooks, builtins.__import__]

        before = hooks()
        import tune
        assert hooks() == before
        import tune.logger, tune.suggest.basic_variant, tune.search.ax, tune.compat.ray.train.torch
        added = [hook for hook in hooks() if hook not in before]
        assert not added, added
    """
    run_script(script)


def test_a_run_with_no_old_spelling_loads_no_compat_in_the_driver_or_in_a_trial(run_script):
    Path("trainables.py").write_text(
        LOADED
        + textwrap.dedent("""
            def function(config, checkpoint_dir="models"):
                tune.report(loss=1, checkpoint=tune.Checkpoint.from_dict({"id": tune.get_context().trial_id}))
                return {"loss": 1, "loaded": loaded()}

            class Class(tune.Trainable):
                def step(self):
                    return {"loss": self._train(), "loaded": loaded(), "done": self.iteration == 1}

                def _train(self):
                    return 1

                def save_checkpoint(self, checkpoint_dir):
                    return {}

                def load_checkpoint(self, checkpoint):
                    pass
        """)
    )
    Path("file.yaml").write_text("run: trainables.py:function\nscheduler: asha\nmetric: loss\nmode: min\n")
    Path("program.py").write_text(LOADED + "print(json.dumps({'loss': 1, 'loaded': loaded()}))")
    script = f"""
        import inspect, json, pickle, sys
        import tune
        from tune.cli.main import main
        from trainables import Class, function, loaded

        goal = dict(metric="loss", mode="min", verbose=0)
        scheduler = tune.schedulers.ASHAScheduler(max_t=9)
        analysis = tune.run(function, config=dict(x=tune.uniform(0, 1)), scheduler=scheduler, metric="loss", mode="min")
        trials = [
            *analysis.trials,
            *tune.run(Class, search_alg=tune.search.BasicVariantGenerator(), resume="errored", **goal).trials,
            *tune.run(tune.command([{sys.executable!r}, "program.py"]), **goal).trials,
            *tune.run_experiments("file.yaml", verbose=0),
            *tune.run_experiments(tune.Experiment("object", function), verbose=0),
        ]
        try:
            sys.argv = ["tune", "run", "file.yaml"]
            main()
        except SystemExit as end:
            assert not end.code
        assert analysis.get_best_checkpoint(analysis.best_trial) and analysis.trial_dataframes
        classes = [tune.Trainable, tune.Trial, tune.Checkpoint, tune.ExperimentAnalysis, type(scheduler)]
        instances = [Class(), trials[0], trials[0].checkpoint, analysis, scheduler, tune.get_context()]
        for each in [tune, tune.schedulers, tune.search, tune.analysis, tune.stopper, *classes, *instances]:
            for name in ("best_confg", "__wrapped__", "_ipython_canary_method_should_not_exist_", "getdoc"):
                assert not hasattr(each, name)
        for cls in classes:
            assert inspect.getmembers(cls)
        assert pickle.loads(pickle.dumps(trials[0])) == trials[0]
        print(json.dumps([loaded(), *(list(trial.last_result.get("loaded", ())) for trial in trials)]))
    """
    assert last_json(run_script(script)) == [[]] * 6


OLD_CALLS = {
    "a renamed option": "run(plain, repeat=2)[1]",
    "an option without effect": "run(plain, queue_trials=True)",
    "a word for resuming": "run(plain, resume='AUTO')",
    "fail_fast": "run(plain, fail_fast='raise')",
    "a URI": "run(plain, storage_path=f'file://{os.getcwd()}')[0].path == os.path.abspath('plain/trial_00000')",
    "extra CPUs": "run(plain, resources_per_trial={'extra_cpu': 1})[0].resources == {'cpu': 2}",
    "extra CPUs of a trainable": "run(tune.with_resources(plain, {'extra_cpu': 1}))[0].resources == {'cpu': 2}",
    "reward_attr in a dict": "run(plain, scheduler={'type': 'asha', 'reward_attr': 'score'})",
    "reward_attr": "tune.search.TPESearch(reward_attr='score').mode == 'max'",
    "a reporter": "run(lambda config, reporter: reporter(score=2))[0].last_result['score'] == 2",
    "a checkpoint_dir": "run(lambda config, checkpoint_dir: 1)",
    "a class that asks": "run(Asking)[0].resources == {'cpu': 0.5}",
    "an attribute": "run(plain)[0].trainable_name == 'plain'",
}


@pytest.mark.parametrize("call", OLD_CALLS.values(), ids=OLD_CALLS)
def test_an_old_spelling_works_as_the_first_of_its_process(call, run_script):
    script = f"""
        import os, sys
        import tune

        def plain(config):
            return dict(score=1)

        class Asking(tune.Trainable):
            default_resource_request = staticmethod(lambda config: dict(cpu=0.5))

            def step(self):
                return dict(done=True)

        def run(trainable, **options):
            return tune.run(trainable, executor="inline", loggers=[], verbose=0, **options).trials

        assert "tune.compat" not in sys.modules
        assert {call}
    """
    run_script(script)


def test_compat_and_the_launcher_change_none_of_our_classes_or_modules(run_script):
    Path("old.py").write_text(
        textwrap.dedent("""
            import ray
            from ray import tune
            from ray.tune.schedulers import ASHAScheduler

            class Old(tune.Trainable):
                def _train(self):
                    return {"score": 1, "done": 1}

            def old(config, reporter):
                with tune.checkpoint_dir(1):
                    reporter(score=1, id=tune.get_context().get_trial_id())

            ray.init(local_mode=True)
            analysis = tune.run(old, scheduler=ASHAScheduler(reward_attr="score"), verbose=0)
            assert analysis.best_logdir and analysis.best_trial.checkpoint.value and analysis.best_trial.experiment_tag
            assert tune.Tuner(Old).fit()[0].metrics["score"] == 1
        """)
    )
    script = """
        import runpy, sys, types
        import tune

        tune.run(lambda config: {"loss": 1}, scheduler="asha", metric="loss", mode="min", executor="inline")
        tune.Trainable, tune.search.Searcher, tune.stopper

        def definitions():
            found = {}
            caches = ("__slotnames__", "__msgspec_cache__")  # pickle's and msgspec's, made at first use.
            for name, module in list(sys.modules.items()):
                for key, value in list(vars(module).items()) if name.split(".")[0] == "tune" else ():
                    if isinstance(value, type | types.FunctionType):
                        found[name, key] = value
                    if isinstance(value, type) and value.__module__ == name:
                        found[name, key, "members"] = {k: v for k, v in vars(value).items() if k not in caches}
            return found

        assert "tune.compat" not in sys.modules
        before = definitions()
        sys.argv = ["launcher", "old.py"]
        runpy.run_module("tune.compat", run_name="__main__")
        after = definitions()
        changed = [place for place in before if after[place] != before[place]]
        assert not changed, changed
    """
    run_script(script, environment={"TUNE_RESULT_DIR": "results"})
