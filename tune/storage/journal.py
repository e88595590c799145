"""Appending to a journal."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress

from tune.core.events import Event
from tune.storage.files import cannot_write, fsync, fsync_path
from tune.storage.folder import ExperimentFolder
from tune.storage.objects import ObjectStore
from tune.storage.reader import JournalReader
from tune.storage.records import FORMAT, format_in, header_line, to_line

_SYNC_EVERY_S = 1.0


class Journal:
    """Continues where `reader` stopped, and tells it where each new record lies.

    An event is with the kernel when `append` returns, so it survives the death of this process. A side
    thread syncs it to the disk within a second. A driver that takes over from one that may still be alive
    replaces the file with a copy, so this descriptor never writes into a successor's journal.
    """

    def __init__(self, reader: JournalReader, objects: ObjectStore) -> None:
        self._reader = reader
        self._objects = objects
        self._descriptor = os.open(reader.folder.journal, os.O_WRONLY | os.O_APPEND)
        self._may_be_older = reader.size > 0 and reader.format != FORMAT
        self._synced = -1
        self._is_new = reader.size == 0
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
                reader.pass_over(None, header_line())
        except BaseException:
            self.close()
            raise

    def append(self, event: Event) -> None:
        """Writes the event. Folding it into the state is the caller's job."""
        folder = self._reader.folder
        folder.check_claim()
        try:
            if self._sync_error:
                raise self._sync_error
            line = to_line(event, self._objects.store)
            if self._may_be_older:  # Only now, so that a command which is refused changes nothing.
                upgrade_header(folder)
                self._may_be_older = False
            self._write(line)
        except OSError as error:
            raise cannot_write(folder.path, error) from None
        folder.check_claim()  # A successor may not have this record, and then nothing may act on it.
        self._reader.pass_over(event, line)

    def _write(self, line: bytes) -> None:
        try:
            while line:
                line = line[os.write(self._descriptor, line) :]
        except OSError:
            with suppress(OSError):
                os.ftruncate(self._descriptor, self._reader.size)
            raise

    def _sync(self) -> None:
        if (size := self._reader.size) != self._synced:
            fsync(self._descriptor)
            self._synced = size

    def _sync_regularly(self) -> None:
        try:
            if self._is_new:
                fsync_path(self._reader.folder.path)
            # All journals at the same moment, so that they share one commit. Appends stall during each.
            while not self._closing.wait(_SYNC_EVERY_S - time.monotonic() % _SYNC_EVERY_S):
                self._sync()
        except OSError as error:
            self._sync_error = error

    def close(self) -> None:
        """Syncs what has been written."""
        self._closing.set()
        self._syncer.join()
        try:
            self._sync()
        finally:
            os.close(self._descriptor)


def upgrade_header(folder: ExperimentFolder) -> None:
    """Before a record of today's format is added, so that an earlier release refuses the journal by name.

    The line keeps its length, so no record moves and the write is within one sector.
    """
    with open(folder.journal, "r+b", buffering=0) as file:
        first = file.readline().rstrip(b"\r\n")
        if format_in(first) != FORMAT:
            os.pwrite(file.fileno(), header_line().rstrip().ljust(len(first))[-len(first) :], 0)
            fsync(file.fileno())
