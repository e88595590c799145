"""The views that a server keeps up, and the cursors by which a client learns what has changed."""

from __future__ import annotations

import asyncio
import itertools
import math
import os
import re
import time
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from sortedcontainers import SortedDict

from tune.core.answers import MistakeError, RefusedError
from tune.core.ranking import Objective
from tune.dashboard.experiment import ExperimentPage
from tune.server import limits
from tune.server.files import check_exists, folder_named
from tune.server.refusals import HttpError
from tune.storage.cache import UnusableCacheError
from tune.storage.files import StorageError
from tune.storage.folder import ExperimentFolder
from tune.storage.reader import JournalReader
from tune.views.caching import TIMELINE, timeline_in
from tune.views.experiment import ExperimentView
from tune.views.timeline import Timeline

_Result = TypeVar("_Result")

_THREADS = 16
_MOST_BYTES_KEPT = 150_000_000
_BYTES_A_TRIAL = 5000
_BYTES_A_VIEW = 100_000
_IN_USE_S = 5.0
"""A view that was used so lately stays whatever its size, or its journal would be read again and again."""
_CHECKED_BYTES = 256
_CURSOR = re.compile(r"([0-9]{1,18})-([0-9a-f]{8})-([01])")

Version = tuple[int, int, int]


def version_of(folder: ExperimentFolder) -> Version:
    """It differs after any change to the journal. Last comes the time of that, in nanoseconds."""
    found = os.stat(folder.journal)
    return found.st_ino, found.st_size, found.st_mtime_ns


@dataclass(frozen=True)
class Cursor:
    """A place in a journal, so it outlasts the server."""

    offset: int = 0
    is_live: bool = False
    """A driver that dies writes no record, and yet its trials change."""

    def text(self, folder: ExperimentFolder) -> str:
        """For a client."""
        return f"{self.offset}-{_checksum(folder, self.offset)}-{self.is_live:d}"

    @classmethod
    def of(cls, folder: ExperimentFolder, text: str) -> Cursor | None:
        """`0` is the start. None if the journal has been repaired or replaced since the text was made."""
        if text == "0":
            return cls()
        if (found := _CURSOR.fullmatch(text)) is None:
            raise MistakeError("since must be 0, or the cursor of an earlier answer.", "invalid")
        offset = int(found[1])
        is_same = offset <= os.path.getsize(folder.journal) and _checksum(folder, offset) == found[2]
        return cls(offset, found[3] == "1") if is_same else None


def _checksum(folder: ExperimentFolder, offset: int) -> str:
    with open(folder.journal, "rb", buffering=0) as file:
        start = max(offset - _CHECKED_BYTES, 0)
        return f"{zlib.crc32(os.pread(file.fileno(), offset - start, start)):08x}"


class Reading:
    """One experiment's view, with its trials in the order of their last records."""

    def __init__(self, folder: ExperimentFolder, judged_by: Objective | None = None) -> None:
        self.folder = folder
        self._judged_by = judged_by
        self.turn = asyncio.Lock()
        self.waiting = 0
        self.used_at = -math.inf
        self._begin()

    def _begin(self) -> None:
        self.view = ExperimentView(JournalReader(self.folder, judged_by=self._judged_by))
        self.view.timeline = Timeline([])  # To begin it later would mean reading the journal twice.
        self._page: ExperimentPage | None = None
        self._by_offset: SortedDict[int, str] = SortedDict()
        self._offsets: dict[str, int] = {}
        self._damage: tuple[Version, str] | None = None

    def refresh(self) -> None:
        """Reads what is new. A damaged journal is not read again until it changes."""
        check_exists(self.folder)
        version = version_of(self.folder)
        if self._damage and self._damage[0] == version:
            raise StorageError(self._damage[1])
        had_read = self.view.reader.size
        try:
            changed = self.view.refresh() if had_read else self._read_first()
        except Exception as error:
            self._begin()
            if had_read:  # It may have been repaired or replaced.
                return self.refresh()
            if isinstance(error, OSError):
                raise
            text = str(error) if isinstance(error, StorageError) else f"Its journal cannot be read: {error!r}"
            self._damage = (version, text)
            raise StorageError(text) from None
        self._damage = None
        spare = itertools.count(self.view.reader.size - 1, -1)
        for trial_id in changed:
            offset = self.view.reader.last_offset(trial_id)
            if offset < had_read < self.view.reader.size:  # Such as by a record of its batch job.
                offset = next(each for each in spare if each not in self._by_offset)
            self._by_offset.pop(self._offsets.get(trial_id, -1), None)
            self._offsets[trial_id] = offset
            self._by_offset[offset] = trial_id
        return None

    def _read_first(self) -> list[str]:
        reader = self.view.reader
        with suppress(UnusableCacheError):
            cache = reader.cache(TIMELINE)
            timeline = timeline_in(cache)
            reader.skip_ahead(cache)
            self.view = ExperimentView(reader)
            self.view.timeline = timeline
        self.view.refresh()
        self.view.renew_cache()
        return [*self.view.latest_first()]

    @property
    def page(self) -> ExperimentPage:
        """The dashboard's, up to date. Raises RefusedError while the first run is still starting."""
        if self.view.state.run is None:
            raise RefusedError(f"{self.folder.name} has not begun.", "unavailable")
        self._page = self._page or ExperimentPage(self.view)
        self._page.follower.catch_up()
        return self._page

    @property
    def weight(self) -> int:
        """Roughly, its bytes of memory. Curves grow with the journal."""
        return _BYTES_A_VIEW + _BYTES_A_TRIAL * len(self.view.state.trials) + self.view.reader.size // 8

    @property
    def end(self) -> Cursor:
        """After all that has been read."""
        return Cursor(self.view.reader.size, self.view.is_live)

    def changed(self, since: Cursor, most: int) -> tuple[list[str], Cursor]:
        """The ids of the trials that have changed, the oldest change first, and where to go on from."""
        view = self.view
        ids = []
        if since.is_live != view.is_live:
            ids = [trial_id for trial_id in view.running if self._offsets[trial_id] < since.offset]
        for count, offset in enumerate(self._by_offset.irange(since.offset)):
            if count == most:
                return ids, Cursor(offset, view.is_live)
            ids.append(self._by_offset[offset])
        return ids, self.end


class Readings:
    """Keeps the views that were used last. Each takes one thread at most, so none holds up the others."""

    def __init__(self, storage: str) -> None:
        self._storage = storage
        self._kept: dict[tuple[str, Objective | None], Reading] = {}
        self._threads = ThreadPoolExecutor(_THREADS, "tune-reading")

    async def read(
        self,
        name: str,
        look: Callable[[Reading], _Result],
        *,
        is_passing: bool = False,
        judged_by: Objective | None = None,
    ) -> _Result:
        """Calls `look` on a thread, with the view up to date. What it returns must not follow the view.

        Args:
            is_passing: Whether it is one of many that are looked at, and so no reason to keep the view.
            judged_by: In place of the experiment's own objectives. Each has a view of its own.
        """
        reading = self._kept.get((name, judged_by)) or Reading(folder_named(self._storage, name), judged_by)
        if reading.waiting >= limits.MOST_WAITING:
            raise HttpError(f"{limits.MOST_WAITING:,} readings are waiting for {name} already.", "too_many")
        self._kept[name, judged_by] = reading
        reading.waiting += 1
        # Shielded, or a reader that goes away would give up its turn while its thread works on.
        task = asyncio.create_task(self._in_turn(reading, look, is_passing))
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(task)

    async def _in_turn(
        self, reading: Reading, look: Callable[[Reading], _Result], is_passing: bool
    ) -> _Result:
        def refreshed() -> _Result:
            reading.refresh()
            if not is_passing:
                reading.used_at = time.monotonic()
            return look(reading)

        try:
            async with reading.turn:
                return await asyncio.get_running_loop().run_in_executor(self._threads, refreshed)
        finally:
            reading.waiting -= 1
            self._make_room()

    def _make_room(self) -> None:
        if (excess := sum(reading.weight for reading in self._kept.values()) - _MOST_BYTES_KEPT) > 0:
            for key, reading in sorted(self._kept.items(), key=lambda entry: entry[1].used_at):
                if excess > 0 and not reading.waiting and time.monotonic() > reading.used_at + _IN_USE_S:
                    excess -= self._kept.pop(key).weight
