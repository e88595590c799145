"""Moves folders to and from another machine, a batch at a time. These calls block: use a side thread."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, Future
from functools import partial
from typing import Any

from tune.shipping import folders
from tune.shipping.folders import Manifest, Span

_BATCHES_AT_ONCE = 8
_groups_in_memory = threading.Semaphore(4)


class Transfer:
    """The way to one machine. `call("read", ...)` runs that function of `folders` there, as does "write"."""

    def __init__(self, call: Callable[..., Future[Any]]) -> None:
        self._call = call
        self.is_cancelled = False
        """While this is set, from any thread, what is under way raises CancelledError."""

    def send(self, source: str, spans: Iterable[Span], target: str, *, may_change: bool = False) -> None:
        """Copies parts of the folder `source` here into the folder `target` there."""

        def write(batch: list[Span]) -> Future[Any]:
            return self._call("write", target, batch, folders.read(source, batch, may_change))

        self._stream(spans, write, lambda *_: None)

    def fetch(self, files: Manifest, target: str, *, may_change: bool = False) -> None:
        """Copies files from there into the folder `target` here. If their data came along, that is all."""
        if files.data is not None:
            folders.write(target, files.spans, files.data)
        else:
            self._stream(
                files.spans,
                lambda batch: self._call("read", files.folder, batch, may_change),
                partial(folders.write, target),
            )

    def _stream(
        self,
        spans: Iterable[Span],
        call: Callable[[list[Span]], Future[Any]],
        take: Callable[[list[Span], Any], None],
    ) -> None:
        """Makes a call for each batch, several at once to hide the wait, and takes the answers in order."""
        batches = folders.batches(spans)
        while group := list(itertools.islice(batches, _BATCHES_AT_ONCE)):
            with _groups_in_memory:
                self._check()
                for batch, answer in [(batch, call(batch)) for batch in group]:
                    value = answer.result()
                    self._check()
                    take(batch, value)

    def _check(self) -> None:
        if self.is_cancelled:
            raise CancelledError
