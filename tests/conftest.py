import gc
import os
import runpy
import shutil
import socket
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import cloudpickle
import pytest
from hypothesis import HealthCheck, settings

import tune

_S3 = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "s3_loopback.py"))
# No test may reach a cloud, whatever URL it gives. This port is taken, and nothing answers on it.
_NO_STORE = socket.socket()
_NO_STORE.bind(("127.0.0.1", 0))
_S3["confine_clients"](f"http://127.0.0.1:{_NO_STORE.getsockname()[1]}")

# Idle threads of BLAS and OpenMP would otherwise spin, on cores that other tests need.
os.environ.update(OPENBLAS_THREAD_TIMEOUT="4", OMP_WAIT_POLICY="PASSIVE")
# A make that a test calls is no part of the one that runs the tests.
for _name in ("MAKEFLAGS", "MFLAGS", "MAKELEVEL"):
    os.environ.pop(_name, None)
# Ray lowers its workers' priority so far that they would starve beside other tests.
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112

IMPORTED = ("integrations", "macos")
"""Trials import these folders' tests, as they do a user's modules."""

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Each full collection of garbage would go through all that the tests import."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


def pytest_sessionfinish():
    """pytest and then Python would go through it all several times more."""
    gc.freeze()


def pytest_collection_modifyitems(items):
    """A test's trainable is sent whole, as a script's is. Or each run would import pytest for its trials."""
    for module in {item.module for item in items}:
        if Path(module.__file__).parent.name not in IMPORTED:
            cloudpickle.register_pickle_by_value(module)


@pytest.fixture(scope="session")
def require():
    """Skips a test that needs what this machine lacks. `.ci/run` provides it all, so there the test fails."""

    def require(is_there, what):
        if not is_there:
            give_up = pytest.fail if os.environ.get("TUNE_TESTS_MUST_RUN") else pytest.skip
            give_up(f"This test needs {what}.")

    return require


@pytest.fixture(scope="module")
def s3_server():
    """An S3 server on loopback, which all clients use meanwhile."""
    with _S3["s3_server"]() as server:
        yield server


@pytest.fixture(scope="module")
def chromium(tmp_path_factory, require):
    programs = ("chromium-headless-shell", "chromedriver")
    require(all(map(shutil.which, programs)), " and ".join(programs))
    start = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/browser.py"))["chromium"]
    with start(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture
def browser(chromium):
    """The test fails if a script does, or if the page's policy is breached. A request may be refused."""
    chromium.resize(1360, 900)
    yield chromium
    complaints = chromium.complaints()
    chromium.visit("about:blank")
    assert [text for text in complaints if "Failed to load resource" not in text] == []


@pytest.fixture
def run_here(tmp_path):
    """`tune.run`, quiet, with its results in `tmp_path / "exp"`."""

    def run(trainable, **options):
        return tune.run(trainable, **{"storage_path": tmp_path, "name": "exp", "verbose": 0, **options})

    return run


@pytest.fixture
def start_script(tmp_path):
    """Starts Python source as a user's script in `tmp_path`, and kills it at the end of the test."""
    started = []

    def start(source, *arguments, environment=(), **how):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        process = subprocess.Popen(
            [sys.executable, "script.py", *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, **dict(environment)},
            text=True,
            **{"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **how},
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def run_script(start_script):
    """Runs a script to its end, checks its exit code, and gives its output."""

    def run(source, *arguments, code=0, typed=None, **how):
        process = start_script(source, *arguments, stdin=subprocess.PIPE, **how)
        output, _ = process.communicate(typed, timeout=200)
        assert process.returncode == code, output
        return output

    return run


@pytest.fixture
def wait_for():
    def wait(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, "The condition never came true."
            time.sleep(0.02)
        return value

    return wait
