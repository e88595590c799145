import os
import signal
import sqlite3
import sys
import threading

import pytest

import tune
from tune.logger import Logger, LoggerCallback


def count_to_three(config):
    for step in (1, 2, 3):
        tune.report({"loss": -step}, checkpoint=tune.Checkpoint.from_dict({"step": step}))


class Release(tune.Callback):
    """Lets a stuck callback go on once every trial has ended."""

    def __init__(self):
        self.over = threading.Event()

    def on_experiment_end(self, **info):
        self.over.set()


@pytest.mark.parametrize("kind", ["callback", "logger callback", "logger"])
def test_trials_go_on_past_a_stuck_logger_which_then_hears_everything_in_order(run_here, kind):
    release, heard = Release(), []

    def log(what):
        assert release.over.wait(60)
        heard.append(what)

    class Plain(tune.Callback):
        def on_trial_result(self, result, **info):
            log(result["loss"])

        def on_trial_complete(self, **info):
            log("end")

    class Shorter(LoggerCallback):
        def log_trial_result(self, iteration, trial, result):
            log(result["loss"])

        def log_trial_end(self, trial, failed=False):
            log("end")

    class Older(Logger):
        def on_result(self, result):
            log(result["loss"])

        def close(self):
            log("end")

    options = {
        "callback": {"callbacks": [Plain(), release]},
        "logger callback": {"callbacks": [Shorter(), release]},
        "logger": {"callbacks": [release], "loggers": [Older]},
    }[kind]
    analysis = run_here(count_to_three, num_samples=2, max_concurrent_trials=1, trial_timeout_s=50, **options)
    assert [trial.stop_reason for trial in analysis.trials] == ["completed"] * 2
    assert heard == [-1, -2, -3, "end"] * 2


def test_a_checkpoint_stays_until_a_late_callback_has_read_it(run_here):
    release, steps = Release(), []

    class Upload(tune.Callback):
        def on_checkpoint(self, checkpoint, **info):
            assert release.over.wait(60)
            steps.append(checkpoint.to_dict()["step"])

    (trial,) = run_here(count_to_three, keep_checkpoints_num=1, callbacks=[Upload(), release]).trials
    assert steps == [1, 2, 3]
    assert [name for name in os.listdir(trial.path) if "checkpoint" in name] == ["checkpoint_000002"]


def test_a_stuck_callback_that_reads_no_checkpoints_keeps_none(run_here):
    release, kept = Release(), []

    class Stuck(tune.Callback):
        def on_trial_start(self, trial, **info):
            assert release.over.wait(60)
            kept.extend(name for name in os.listdir(trial.path) if "checkpoint" in name)

    run_here(count_to_three, keep_checkpoints_num=1, callbacks=[Stuck(), release])
    assert kept == ["checkpoint_000002"]


@pytest.mark.parametrize("is_blocking", [False, True])
def test_a_callback_keeps_to_one_thread(run_here, is_blocking):
    class Database(tune.Callback):
        blocking = is_blocking

        def setup(self, **info):
            self.connection = sqlite3.connect(":memory:")  # It refuses any other thread.
            self.connection.execute("create table losses (loss)")

        def on_trial_result(self, result, **info):
            self.connection.execute("insert into losses values (?)", [result["loss"]])

        def on_experiment_end(self, **info):
            (self.total,) = self.connection.execute("select sum(loss) from losses").fetchone()
            self.thread = threading.current_thread()
            self.connection.close()

    run_here(count_to_three, callbacks=[database := Database()], executor="inline")
    assert database.total == -6
    assert (database.thread is threading.current_thread()) == is_blocking


def test_a_callback_can_still_exit_the_program(run_here):
    class Quit(tune.Callback):
        def on_trial_result(self, **info):
            sys.exit(7)

    with pytest.raises(SystemExit, match="7"):
        run_here(count_to_three, callbacks=[Quit()])


def test_the_run_names_the_callback_that_it_waits_for_and_ctrl_c_leaves_it(start_script, tmp_path):
    process = start_script(
        """
        import threading, tune
        class Hung(tune.Callback):
            def on_trial_start(self, **info):
                threading.Event().wait()
        tune.run(lambda config: 1, num_samples=2, callbacks=[Hung()], verbose=0, name="exp")
        """
    )
    assert "Waiting for Hung, which is in on_trial_start" in process.stdout.readline()
    while process.poll() is None:
        process.send_signal(signal.SIGINT)
        threading.Event().wait(0.3)
    assert process.returncode in (130, -signal.SIGINT)
    trials = tune.ExperimentAnalysis(tmp_path / "tune_results/exp").trials
    assert [trial.status for trial in trials] == ["TERMINATED"] * 2
