"""Packs what a run stores in its folder, for its workers and for later runs."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace

from tune.driver.resuming import fingerprint_file
from tune.driver.starting import Start
from tune.shipping.bundle import bundle
from tune.shipping.context import read_context
from tune.shipping.stored import OPTIONS_FILE, versions
from tune.storage.files import write_atomically, write_privately
from tune.storage.folder import ExperimentFolder


class Package:
    """A run's contents, pickled. Making one raises ConfigError if they cannot be sent, and writes nothing.

    Its `plan` also has the versions of the libraries that they use, and what `commit` gives.
    """

    def __init__(self, start: Start, commit: Callable[[], dict[str, str]]) -> None:
        spec = start.contents.spec
        fingerprint = start.contents.fingerprint
        self._options = start.contents.packed_options
        self._bundle = None
        libraries: tuple[str, ...] = ()
        if spec.executor.sends_trainable and start.earlier and start.contents.is_stored:
            libraries = read_context(start.earlier.folder.bundle).libraries
        elif spec.executor.sends_trainable:
            self._bundle = bundle(
                spec.trainable, start.plan.context.space, fingerprint.read, fingerprint.writes
            )
            libraries = self._bundle.context.libraries
        environment = versions(libraries) | commit() if spec.executor.has_files else {}
        self.plan = replace(start.plan, environment=environment)

    def write(self, folder: ExperimentFolder) -> None:
        """Call this while holding the folder's lock."""
        files: dict[str, Iterable[bytes | memoryview]] = {}
        if self._bundle is not None:
            folder.check_claim()
            Path(fingerprint_file(folder)).unlink(missing_ok=True)  # After a crash, none beats a wrong one.
            files.update(self._bundle.files())
        if self._options is not None:
            files[OPTIONS_FILE] = [self._options]
        if files:
            write_privately(folder.bundle, files, folder.staging)
        if self._options is not None:
            text = json.dumps(self.plan.fingerprint).encode()
            write_atomically(fingerprint_file(folder), text, mode=0o600, staging=folder.staging)
