import pytest

from tune.storage.folder import ExperimentFolder
from tune.storage.lock import DriverLock


@pytest.fixture(scope="module", autouse=True)
def _one_heartbeat(tmp_path_factory):
    """Holds a claim, so that many short runs share one helper process and do not each start their own."""
    with DriverLock(ExperimentFolder(str(tmp_path_factory.mktemp("claimed")))):
        yield
