"""Packs what a run stores in its folder, for its workers and for later runs."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tune.driver.resuming import Earlier, forget_fingerprint, write_fingerprint
from tune.fingerprint.taking import Fingerprint
from tune.runner.plan import Plan
from tune.shipping.bundle import bundle
from tune.shipping.context import read_context
from tune.shipping.stored import environment, pack_options, write_options
from tune.spec.options import ExperimentSpec
from tune.storage.folder import ExperimentFolder


@dataclass(frozen=True)
class Contents:
    """The code, data and options that a run's trials get."""

    spec: ExperimentSpec
    fingerprint: Fingerprint
    packed_options: bytes | None = None
    """None leaves the folder's as they are."""
    is_stored: bool = False
    """Whether trials get the trainable that the folder already holds."""
    source_digest: str | None = None


def packed_options(spec: ExperimentSpec) -> bytes | None:
    """Call this before planning, which gives the scheduler and the searcher their state."""
    return pack_options(spec.given, spec.trainable) if spec.executor.sends_trainable else None


class Package:
    """The contents, pickled. Making one raises ConfigError if they cannot be sent, and writes nothing.

    Its `plan` also has the versions of the libraries that they use.
    """

    def __init__(self, contents: Contents, plan: Plan, earlier: Earlier | None) -> None:
        spec = contents.spec
        self._options = contents.packed_options
        self._bundle = None
        libraries: tuple[str, ...] = ()
        if spec.executor.sends_trainable and earlier and contents.is_stored:
            libraries = read_context(earlier.folder.bundle).libraries
        elif spec.executor.sends_trainable:
            self._bundle = bundle(
                spec.trainable, plan.context.space, contents.fingerprint.read, contents.fingerprint.writes
            )
            libraries = self._bundle.context.libraries
        self.plan = replace(plan, environment=environment(libraries) if spec.executor.has_files else {})

    def write(self, folder: ExperimentFolder) -> None:
        """Call this while holding the folder's lock."""
        if self._bundle is not None:
            forget_fingerprint(folder)  # After a crash in between, none is better than a wrong one.
            self._bundle.write(folder.bundle, folder.staging)
        if self._options is not None:
            write_options(folder, self._options)
            write_fingerprint(folder, self.plan.fingerprint)
