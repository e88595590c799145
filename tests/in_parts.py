"""Runs the tests in several pytest processes: `python tests/in_parts.py [PATH ...] [-- OPTIONS OF PYTEST]`.

A part is a folder or a file, and has a process to itself. So a test follows the same others in every run,
and a process imports only what its own tests need. pytest-xdist gives neither.
"""

import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

TESTS = Path(__file__).resolve().parent
PYTEST = Path(sysconfig.get_path("scripts"), "pytest")
APART = ("integrations", "macos")
"""They need an environment of their own."""
BY_FILE = ("cluster", "integrations")
"""Their files each start a cluster or load a framework."""
WAITING = ("test_slurm_endings", "test_slurm_executor")
"""They mostly wait, so they run beside the others."""
FIRST = ("test_ray_executor", "service", "running", "search", "findings", "schedulers", "cli", "storage")
FIRST += ("reliability", "test_workers", "test_with_workers", "compat", "project", "test_ray_nodes")
FIRST += ("test_rllib_algorithms", "test_data_parallel", "test_mlflow_registry", "test_same_as_ray_tune")
FIRST += ("test_mlflow_logger", "test_framework_examples", "test_transformers", "test_lightning_ranks")
FIRST += ("test_object_storage", "test_search_cv")
"""The longest, in order, so that none is left running alone at the end."""


def parts_in(path):
    if path == TESTS:
        folders = {file.parent for file in TESTS.glob("*/test_*.py") if file.parent.name not in APART}
        return [*TESTS.glob("test_*.py"), *(part for folder in sorted(folders) for part in parts_in(folder))]
    return sorted(path.glob("test_*.py")) if path.name in BY_FILE else [path]


def run(part, options):
    command = [PYTEST, "-q", os.path.relpath(part), *options]
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    )


def main(words):
    end = words.index("--") if "--" in words else len(words)
    options = words[end + 1 :]
    parts = [part for path in words[:end] or [TESTS] for part in parts_in(Path(path).resolve())]
    parts.sort(key=lambda part: FIRST.index(part.stem) if part.stem in FIRST else len(FIRST))
    failed = []
    # Each part waits for a disk or a timer now and then.
    busy = ThreadPoolExecutor((os.cpu_count() or 1) + 2)
    waiting = ThreadPoolExecutor(len(WAITING))
    try:
        futures = [(waiting if part.stem in WAITING else busy).submit(run, part, options) for part in parts]
        for future in as_completed(futures):
            done = future.result()
            print(f"== {done.args[2]}\n{done.stdout}", flush=True)
            if done.returncode:
                failed.append(done.args[2])
    finally:
        busy.shutdown(cancel_futures=True)  # After Ctrl-C, no further part starts.
    print(f"Failed: {', '.join(failed)}" if failed else f"All {len(parts)} parts passed.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
