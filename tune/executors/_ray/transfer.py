"""Moves files between the driver and an actor. These calls block, so they are for side threads."""

from __future__ import annotations

import itertools
import os
import pickle
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from tune.executors._ray import files
from tune.executors._ray.files import Cargo, Span
from tune.executors._ray.host import SOURCES_FILE, Greeting
from tune.executors.base import Job
from tune.worker.command import Command
from tune.worker.context import read_context
from tune.worker.shipping import PARAMETERS_FILE, TRAINABLE_FILE, pack
from tune.worker.sources import completed, named_paths

_BATCHES_AT_ONCE = 8
_groups_in_memory = threading.Semaphore(4)


class Abandoned(Exception):
    """Nobody wants the files any more."""


class Line:
    """The way to one actor."""

    def __init__(self, actor: Any) -> None:
        self.actor = actor
        self.is_cut = False

    def send(self, source: str, spans: Iterable[Span], target: str, *, may_change: bool = False) -> None:
        def write(batch: list[Span]) -> Any:
            return self.actor.write.remote(target, batch, files.read(source, batch, may_change))

        self._stream(spans, write, lambda *_: None)

    def fetch(self, cargo: Cargo, target: str, *, may_change: bool = False) -> None:
        if cargo.data is not None:
            files.write(target, cargo.spans, cargo.data)
            return
        self._stream(
            cargo.spans,
            lambda batch: self.actor.read.remote(cargo.folder, batch, may_change),
            partial(files.write, target),
        )
        if not may_change:
            files.sync(target, cargo.spans)  # Here, so that committing them does not hold up the runner.

    def _stream(
        self,
        spans: Iterable[Span],
        call: Callable[[list[Span]], Any],
        take: Callable[[list[Span], Any], None],
    ) -> None:
        """Makes a call for each batch, several at once to hide the wait, and takes the answers in order."""
        batches = files.batches(spans)
        while group := list(itertools.islice(batches, _BATCHES_AT_ONCE)):
            with _groups_in_memory:
                self._check()
                answers = [call(batch) for batch in group]
                try:
                    for batch, answer in zip(group, answers, strict=True):
                        value = ray.get(answer)
                        self._check()
                        take(batch, value)
                except RayTaskError:
                    for answer in answers:  # Ray prints each error that nobody has asked for.
                        with suppress(RayError):
                            ray.get(answer)
                    raise
                del answers  # Or they would count against no limit while the next group waits its turn.

    def _check(self) -> None:
        if self.is_cut:
            raise Abandoned


class Installer:
    """Gives each node the trainable, its data and the user's code, once."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._node_locks: dict[str, threading.Lock] = {}
        self._command = target if isinstance(target := job.trainable.target, Command) else None
        self.context = read_context(job.bundle)
        code = completed(self.context.sources, named_paths(target), with_data=True)
        self._copied = {*code.files, *code.working_folders}
        if not code.is_complete:
            job.notify(
                "There is too much beside your code to send it all to the cluster's nodes. They get the "
                "modules imported so far, and 50 MB or 10,000 files of the rest."
            )
        # A snapshot, so that a node which joins later does not get code that was edited meanwhile.
        self._snapshot = tempfile.mkdtemp(prefix="sources_", dir=job.staging)
        with open(os.path.join(self._snapshot, SOURCES_FILE), "wb") as file:
            pickle.dump(code, file)

    def install(self, line: Line, node: Greeting) -> None:
        with self._node_locks.setdefault(node.node_id, threading.Lock()):
            if ray.get(line.actor.is_installed.remote()):
                return
            needed = (TRAINABLE_FILE, PARAMETERS_FILE)
            bundle = [span for span in files.whole(self._job.bundle) if span.path in needed]
            line.send(self._job.bundle, bundle, node.bundle_folder)
            line.send(self._snapshot, files.whole(self._snapshot), node.bundle_folder)
            ray.get(line.actor.install.remote(self._command_in(node.code_folder)))

    def _command_in(self, root: str) -> bytes | None:
        if self._command is None:
            return None
        moved = self._command._relocated(
            lambda path: root + copy if (copy := os.path.normpath(path)) in self._copied else path
        )
        return b"".join(pack(moved).chunks())
