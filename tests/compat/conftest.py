import json
import os
import subprocess
import sys
import textwrap

import pytest

from tune.compat import notices, runtime


@pytest.fixture(autouse=True)
def fresh_compat_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr(notices, "_said", set())
    monkeypatch.setattr(runtime, "executor", None)


@pytest.fixture
def launch(tmp_path):
    """Runs `python -m tune.compat ARGUMENTS` in the test's folder, which is also its home."""

    def run(*arguments, environment=None, flags=(), check=True):
        variables = {**os.environ, "HOME": str(tmp_path), **(environment or {})}
        variables.pop("TUNE_RESULT_DIR", None)
        command = [sys.executable, *flags, "-m", "tune.compat", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env=variables, cwd=tmp_path)
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def launch_script(tmp_path, launch):
    """Runs a script's text through the launcher, and returns the JSON on its last line of output."""

    def run(text, *arguments, name="script.py", **how):
        (tmp_path / name).write_text(textwrap.dedent(text))
        return json.loads(launch(name, *arguments, **how).stdout.splitlines()[-1])

    return run
