"""A reader that is open while `tune repair` rewrites its journal says so, and shows nothing wrong."""

import shutil
from pathlib import Path

import pytest

import tune
from tune.storage.files import StorageError
from tune.storage.folder import ExperimentFolder
from tune.storage.repair import repair
from tune.views.experiment import ExperimentView


@pytest.fixture
def view(tmp_path):
    def train(config):
        for step in range(5):
            tune.report({"loss": step})

    options = {"executor": "inline", "verbose": 0, "loggers": [], "storage_path": tmp_path}
    return ExperimentView.open(tune.run(train, num_samples=2, **options).experiment_path)


@pytest.mark.parametrize(
    "ask",
    [ExperimentView.refresh, lambda view: view.timeline, lambda view: view.reader.history("trial_00001")],
    ids=["refresh", "timeline", "history"],
)
def test_a_view_notices_a_repair(view, ask):
    journal = Path(view.reader.folder.journal)
    journal.write_bytes(journal.read_bytes().replace(b'"loss":2', b'"loss":7', 1))
    assert repair(ExperimentFolder(view.state.path)).dropped_lines
    with pytest.raises(StorageError, match="was rewritten"):
        ask(view)


def test_a_view_follows_the_copy_that_a_takeover_makes(view):
    journal = Path(view.reader.folder.journal)
    Path(shutil.copy(journal, f"{journal}.copy")).replace(journal)
    assert view.refresh() == [] and len(view.state.results_of(view.state.trials[0])) == 5
