from pathlib import Path

import pytest

from tune.storage.folder import ExperimentFolder
from tune.storage.lock import DriverLock


@pytest.fixture(scope="module", autouse=True)
def _one_heartbeat(tmp_path_factory):
    """Holds a claim, so that many short runs share one helper process and do not each start their own."""
    with DriverLock(ExperimentFolder(str(tmp_path_factory.mktemp("claimed")))):
        yield


@pytest.fixture
def show(browser, tmp_path_factory):
    """Opens a copy of a report. Chromium compiles plotly only once if it lies on the same line of one file."""

    def show(report):
        before, tag, scripts = Path(report).read_bytes().partition(b"<script>")
        copy = tmp_path_factory.getbasetemp() / "shown.html"
        copy.write_bytes(before + b"\n" * (20_000 - before.count(b"\n")) + tag + scripts)
        browser.open(copy)

    return show
