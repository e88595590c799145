"""Both sets of `Trainable` names."""

import os
from pathlib import Path

import pytest

import tune
from tune.utils import validate_save_restore


class OldCounter(tune.Trainable):
    def _setup(self, config):
        self.count, self.is_restored = 0, False

    def _train(self):
        if self.count == self.config.get("fail_at") and not self.is_restored:
            raise RuntimeError("once")
        self.count += 1
        return {"count": self.count, "restored": self.is_restored, "timesteps_this_iter": 5}

    def _save(self, checkpoint_dir):
        path = os.path.join(checkpoint_dir, "count.txt")
        Path(path).write_text(str(self.count))
        return path

    def _restore(self, path):
        self.count, self.is_restored = int(Path(path).read_text()), True

    def _stop(self):
        Path(self.logdir, "stopped").write_text(str(self.count))


class OldWithDict(OldCounter):
    def _save(self, checkpoint_dir):
        return {"count": self.count}

    def _restore(self, state):
        self.count, self.is_restored = state["count"], True


@pytest.mark.parametrize("cls", [OldCounter, OldWithDict])
def test_underscored_methods_train_save_restore_and_stop(cls):
    stop = {"timesteps_total": 20}
    (trial,) = tune.run(
        cls, config={"fail_at": 2}, stop=stop, checkpoint_freq=1, max_failures=1, verbose=0
    ).trials
    result = trial.last_result
    assert (result["count"], result["restored"], result["training_iteration"]) == (4, True, 4)
    assert Path(trial.logdir, "stopped").read_text() == "4"


def test_an_old_class_is_driven_by_hand_from_a_checkpoints_value():
    (trial,) = tune.run(OldCounter, stop={"count": 3}, verbose=0, executor="inline").trials
    assert Path(trial.checkpoint.value).read_text() == "3"
    counter = OldCounter({})
    counter.restore(trial.checkpoint)
    assert counter.train()["count"] == 4
    copy = OldCounter({})
    copy.restore(counter.save("saved"))
    assert copy.train()["count"] == 5
    copy.stop()
    assert Path("stopped").read_text() == "5"


def test_the_first_setup_took_no_config():
    class First(tune.Trainable):
        def _setup(self):
            self.x = self.config["x"]

        def _train(self):
            return {"x": self.x, "done": True}

    assert tune.run(First, config={"x": 8}, verbose=0).trials[0].last_result["x"] == 8


def test_a_reused_instance_starts_its_totals_again():
    class Reused(OldCounter):
        def reset_config(self, new_config):
            self.count = 0
            return True

    options = {"num_samples": 2, "reuse_actors": True, "executor": "inline", "verbose": 0}
    analysis = tune.run(Reused, stop={"count": 2}, **options)
    assert [trial.last_result["timesteps_total"] for trial in analysis.trials] == [10, 10]


def test_the_private_helpers_of_todays_class_are_left_alone():
    class Today(tune.Trainable):
        def step(self):
            return {"value": self._train(2), "done": True}

        def _train(self, epochs):
            return epochs

        def _setup(self, *_):
            raise AssertionError("not a hook")

        _save = _restore = _stop = _setup

    (trial,) = tune.run(Today, verbose=0, executor="inline").trials
    assert (trial.last_result["value"], trial.checkpoint) == (2, None)


def test_a_class_may_ask_for_its_own_resources():
    class Asking(tune.Trainable):
        @classmethod
        def default_resource_request(cls, config):
            return tune.PlacementGroupFactory([{"CPU": 0.25}] * config["workers"])

        def step(self):
            return {"cpus": self.trial_resources.cpu, "done": True}

    assert tune.run(Asking, config={"workers": 3}, verbose=0).trials[0].last_result["cpus"] == 0.75


def test_validate_save_restore_finds_a_checkpoint_that_cannot_be_loaded():
    class Broken(OldCounter):
        def _restore(self, path):
            Path(path + ".missing").read_text()

    assert validate_save_restore(OldCounter)
    with pytest.raises(FileNotFoundError):
        validate_save_restore(Broken)


def test_a_class_with_its_own_init_hands_on_rays_arguments():
    class Own(tune.Trainable):
        def __init__(self, config=None, logger_creator=None):
            super().__init__(config, logger_creator)

        def step(self):
            return {"x": self.get_config()["x"], "folder": self._logdir, "done": True}

    (trial,) = tune.run(Own, config={"x": 4}, verbose=0, executor="inline").trials
    assert (trial.last_result["x"], trial.last_result["folder"]) == (4, trial.path)
    with pytest.warns(tune.compat.CompatWarning, match="logger_creator"):
        Own({}, logger_creator=print)
