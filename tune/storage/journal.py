"""Appending to a journal."""

from __future__ import annotations

import os
import threading
from contextlib import suppress

from tune.core.events import Event
from tune.core.trial import Trial
from tune.storage.files import cannot_write, fsync_path
from tune.storage.objects import ObjectStore
from tune.storage.reader import JournalReader
from tune.storage.records import header_line, to_line

_SYNC_EVERY_S = 1.0


class Journal:
    """Continues where `reader` stopped, and keeps its state current.

    An event is with the kernel when `append` returns, so it survives the death of this process. A side
    thread syncs it to the disk within a second. A driver that takes over from one that may still be alive
    replaces the file with a copy, so this descriptor never writes into a successor's journal.
    """

    def __init__(self, reader: JournalReader, objects: ObjectStore) -> None:
        self._reader, self._objects = reader, objects
        self._descriptor = os.open(reader.folder.journal, os.O_WRONLY | os.O_APPEND)
        self._synced = -1
        self._sync_error: OSError | None = None
        self._closing = threading.Event()
        self._syncer = threading.Thread(target=self._sync_regularly, name="tune-journal", daemon=True)
        self._syncer.start()
        self.torn_bytes = os.fstat(self._descriptor).st_size - reader.size
        """The length of a last record that a crash had cut short, and that is now removed."""
        try:
            reader.folder.check_claim()  # After opening, or this could be a successor's journal.
            os.ftruncate(self._descriptor, reader.size)
            if reader.size == 0:
                self._write(header_line())
                reader.size = len(header_line())
                fsync_path(reader.folder.path)
        except BaseException:
            self.close()
            raise

    def append(self, event: Event) -> Trial | None:
        folder = self._reader.folder
        folder.check_claim()
        try:
            if self._sync_error:
                raise self._sync_error
            line = to_line(event, self._objects.store)
            self._write(line)
        except OSError as error:
            raise cannot_write(folder.path, error) from None
        folder.check_claim()  # A successor may not have this record, and then nothing may act on it.
        return self._reader.take(event, len(line))

    def _write(self, line: bytes) -> None:
        try:
            while line:
                line = line[os.write(self._descriptor, line) :]
        except OSError:
            with suppress(OSError):
                os.ftruncate(self._descriptor, self._reader.size)
            raise

    def sync(self) -> None:
        if (size := self._reader.size) != self._synced:
            os.fsync(self._descriptor)
            self._synced = size

    def _sync_regularly(self) -> None:
        try:
            while not self._closing.wait(_SYNC_EVERY_S):
                self.sync()
        except OSError as error:
            self._sync_error = error

    def close(self) -> None:
        self._closing.set()
        self._syncer.join()
        try:
            self.sync()
        finally:
            os.close(self._descriptor)
