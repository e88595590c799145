"""A checkpoint that is slow to store, copy or delete holds up its own trial alone."""

import itertools
import os
import threading
import time

import pytest

import tune
from tune.executors import LocalExecutor
from tune.storage import checkpoints
from tune.testing import check_invariants

NEIGHBOURS_REPORTS = 20


def train(config):
    tune.get_checkpoint()
    for step in itertools.count():
        if config["saves"]:
            tune.report({"loss": 1, "done": step == 2}, checkpoint=tune.Checkpoint.from_dict({"step": step}))
        else:
            tune.report(loss=0, done=os.path.exists(config["enough"]))
            time.sleep(0.01)


class Neighbour(tune.Callback):
    def __init__(self):
        super().__init__()
        self.reports = threading.Semaphore(0)

    def on_trial_result(self, iteration, trials, trial, result, **info):
        if not trial.config["saves"]:
            self.reports.release()


@pytest.mark.parametrize("slow", ["commit", "delete"])
def test_a_neighbour_goes_on_reporting(run_here, tmp_path, monkeypatch, slow):
    neighbour, real, heard = Neighbour(), getattr(checkpoints.FolderStore, slow), []

    def waits_for_the_neighbour(store, *arguments):
        if not heard:
            while neighbour.reports.acquire(blocking=False):
                pass
            heard.append(all(neighbour.reports.acquire(timeout=60) for _ in range(NEIGHBOURS_REPORTS)))
            (tmp_path / "enough").touch()
        real(store, *arguments)

    monkeypatch.setattr(checkpoints.FolderStore, slow, waits_for_the_neighbour)
    if slow == "delete":  # A commit first clears its place.
        monkeypatch.setattr(
            checkpoints.FolderStore,
            slow,
            lambda store, path: waits_for_the_neighbour(store, path) if store.exists(path) else None,
        )
    analysis = run_here(
        train,
        config={"saves": tune.grid_search([True, False]), "enough": str(tmp_path / "enough")},
        executor=LocalExecutor(cpus=2),
        callbacks=[neighbour],
        keep_checkpoints_num=1,
    )
    assert heard == [True]
    assert [path.name for path in tmp_path.glob("exp/*/checkpoint_*")] == ["checkpoint_000002"]
    check_invariants(analysis.experiment_path)


def test_a_store_that_fails_ends_the_run_with_its_cause(run_here, tmp_path, monkeypatch):
    def refuse(store, staged, path):
        raise PermissionError(13, "Permission denied", str(tmp_path / "exp" / path))

    monkeypatch.setattr(checkpoints.FolderStore, "commit", refuse)
    with pytest.raises(tune.TuneError, match="Permission denied"):
        run_here(train, config={"saves": True})
    assert tune.ExperimentAnalysis(tmp_path / "exp").trials[0].checkpoint is None
