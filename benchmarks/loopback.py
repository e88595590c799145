"""Keeps a Ray cluster that a test or a benchmark starts from reaching beyond this machine."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def loopback_environment() -> Iterator[dict[str, str]]:
    """The whole environment for a process that starts Ray, which must also pass `include_dashboard=False`.

    Even with usage statistics off, a Ray head asks cloud metadata addresses where it is unless its home has
    a bootstrap file, posts one report, and finds its own address by routing to a public DNS server.
    """
    # A short path, because Ray puts sockets under it.
    with tempfile.TemporaryDirectory(prefix="r", dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        inherited = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
        yield {
            **inherited,
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "file:///dev/null",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_TMPDIR": home,  # So that it neither finds another cluster nor is found by another driver.
        }
