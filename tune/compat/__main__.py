"""`python -m tune.compat script.py ARGS` runs a Ray Tune script as it is."""

from __future__ import annotations

import importlib
import os
import runpy
import sys

from tune.compat.runtime import KEEP_THREADS_VARIABLE, LAUNCHED_VARIABLE

_USAGE = """\
Usage: python -m tune.compat SCRIPT [ARGS]...
       python -m tune.compat -m MODULE [ARGS]...

Runs a Ray Tune script unedited. Its imports of ray, ray.tune, ray.air and ray.train are answered by tune."""


def _main(arguments: list[str]) -> None:
    """Runs the script or module that the arguments name, with the rest as its own."""
    if arguments[:1] in (["-h"], ["--help"]):
        print(_USAGE)
        return
    if arguments in ([], ["-m"]):
        sys.exit(_USAGE)
    os.environ[LAUNCHED_VARIABLE] = os.environ[KEEP_THREADS_VARIABLE] = "1"
    importlib.import_module("tune.compat.launched")
    if arguments[0] == "-m":
        sys.argv[:] = arguments[1:]
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
        return
    if not os.path.isfile(script := arguments[0]):
        sys.exit(f"There is no script {script!r}.\n\n{_USAGE}")
    sys.argv[:] = arguments
    _put_first_on_path(os.path.dirname(os.path.realpath(script)))
    runpy.run_path(os.path.abspath(script), run_name="__main__")


def _put_first_on_path(folder: str) -> None:
    """As `python script.py` does, but so that workers still find this package."""
    ours = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    if not sys.flags.safe_path and sys.path[0] != ours:
        del sys.path[0]  # The working directory, which `python -m` put there.
    sys.path.insert(0, folder)
    if any(os.path.exists(os.path.join(folder, name)) for name in ("tune.py", "tune/__init__.py")):
        sys.path.insert(0, ours)


if __name__ == "__main__":
    _main(sys.argv[1:])
