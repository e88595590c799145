"""Reading a journal. It takes no lock, so it works on a running experiment."""

from __future__ import annotations

import contextlib
import heapq
import os
import re
import shlex
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO, cast

import msgspec

from tune.core import events as ev
from tune.core.ranking import Objective
from tune.core.result import Result
from tune.core.state import ExperimentState
from tune.core.trial import Trial
from tune.space.values import Opaque
from tune.storage import cached_state
from tune.storage.cache import Cache, Place, UnusableCacheError
from tune.storage.consistency import inconsistency
from tune.storage.files import StorageError
from tune.storage.folder import ExperimentFolder, experiments_in
from tune.storage.records import FORMAT, BadRecordError, format_in, from_line, header_line, starts_run

TrialEvents = list[tuple[ev.TrialEvent, Trial]]


class _Index(msgspec.Struct, array_like=True):
    """A reader's arrays of offsets, for the cache."""

    outline: bytes
    by_trial: dict[str, bytes]


class DamagedJournalError(StorageError):
    """A journal has a line that cannot be read."""

    damage = ""
    """Where and how, in words that follow the journal's name."""


class JournalReader:
    """Folds the journal into `state`, and remembers where each trial's records lie."""

    def __init__(
        self,
        folder: ExperimentFolder,
        load: Callable[[str, Opaque], Any] | None = None,
        judged_by: Objective | None = None,
    ) -> None:
        self.folder = folder
        self.state = ExperimentState(folder.path, results_of=self.results_of, judged_by=judged_by)
        self.size = 0
        """The bytes read so far, all of them whole records."""
        self.format: int | None = None
        """The version that the first line gave when it was read."""
        self.steps = 0
        """How many of the records so far are not of the outline."""
        self.cached_steps = 0
        """How many of those a cache stood in for."""
        self._lines = 0
        self._last_line = b""
        """It ends at `size`, unless the journal has been rewritten."""
        self._load = load
        self._offsets: defaultdict[str, array[int]] = defaultdict(partial(array, "q"))
        self._outline = array("q")
        self._runs: list[int] = []
        self._configs: dict[int, dict[str, Any]] = {}

    def read(self) -> Iterator[tuple[ev.Event, Trial | None]]:
        """The events since the last call, each with its trial. A torn last record or order is left unread."""
        with self._opened() as file:
            if self.size == 0 and not self._read_header(file.readline()):
                return
            for line in file:
                if not line.endswith(b"\n"):
                    return
                if line.isspace():
                    self.pass_over(None, line)
                    continue
                try:
                    event = from_line(line, self._load)
                except BadRecordError as error:
                    # After a power cut, blocks that never reached the disk read as zeros.
                    if b"\0" in line and not file.read().strip(b"\0"):
                        return
                    raise self._damage(str(error)) from None
                if type(event) is ev.Commanded and not has_lines(file, event.follows):
                    return
                if problem := inconsistency(self.state, event):
                    raise self._damage(problem)
                self.pass_over(event, line)
                yield event, self.state.apply(event)

    def again(self) -> JournalReader:
        """A reader at the start of the same journal."""
        with self._opened():
            return JournalReader(self.folder, self._load, self.state.judged_by)

    def is_current(self) -> bool:
        """Whether the journal ends where this reader stopped."""
        try:
            with self._opened() as file:
                return not file.read(1)
        except StorageError:
            return False

    def read_all(self) -> JournalReader:
        """Brings the state up to date, and returns this reader."""
        if not self.size:
            with contextlib.suppress(UnusableCacheError):
                self.skip_ahead(self.cache())
        for _ in self.read():
            pass
        return self

    def cache(self, *names: str) -> Cache:
        """With these parts besides the reader's own. Raises UnusableCacheError."""
        with self._opened() as file:
            return Cache(self.folder, file, "index", "state", *names)

    def skip_ahead(self, cache: Cache) -> list[tuple[ev.Event, Trial | None]]:
        """Goes from the start to the cache's place, or raises UnusableCacheError and stays.

        Returns the outline up to there. Its trials are as if they had never reported.
        """
        if self.state.judged_by:
            raise UnusableCacheError("it goes by the run's own objectives")
        with cache.unpacking("index") as part, self._opened() as file:
            version = format_in(file.readline())
            if version is None or version > FORMAT:
                raise ValueError("`read` says what is wrong")
            index = msgspec.msgpack.decode(part, type=_Index)
            outline = array("q", index.outline)
            events = [*self._events_at(outline)]
            offsets = {trial_id: array("q", each) for trial_id, each in index.by_trial.items()}
        with cache.unpacking("state") as part:
            found = zip(outline, map(_config_in, events), strict=True)
            configs = {offset: config for offset, config in found if config is not None}
            from_steps = cached_state.unpacked(part, configs, self.folder.path)
        past = [(event, self.state.apply(event)) for event in events]
        self.state.take_steps(from_steps)
        self.format = version
        self.size, self._last_line, self._lines, self.steps, self._runs, _ = msgspec.structs.astuple(
            cache.place
        )
        self.cached_steps = self.steps
        self._offsets.update(offsets)
        self._outline = outline
        self._configs = configs
        return past

    @property
    def is_in_step(self) -> bool:
        """Whether the state holds just the records so far. A driver's is ahead until it has written."""
        return self.state.events == self.steps + len(self._outline)

    def for_cache(self) -> tuple[Place, dict[str, bytes]]:
        """Where it stands, and its own parts. It must be in step."""
        by_trial = {trial_id: offsets.tobytes() for trial_id, offsets in self._offsets.items()}
        return Place(self.size, self._last_line, self._lines, self.steps, [*self._runs]), {
            "index": msgspec.msgpack.encode(_Index(self._outline.tobytes(), by_trial)),
            "state": cached_state.packed(self.state.from_steps(), self._configs),
        }

    def pass_over(self, event: ev.Event | None, line: bytes) -> None:
        """Notes where the event that lies next in the file is, without folding it into the state."""
        if isinstance(event, ev.TrialEvent):
            self._offsets[event.trial_id].append(self.size)
        if type(event) in ev.STEP_TYPES:
            self.steps += 1
        elif event is not None:
            self._outline.append(self.size)
            if (config := _config_in(event)) is not None:
                self._configs[self.size] = config
            elif isinstance(event, ev.RunStarted):
                self._runs.append(self.size)
        self.size += len(line)
        self._last_line = self._last_line + line if event is None else line
        self._lines += 1

    def history(self, trial_id: str, *, superseded: bool = False) -> TrialEvents:
        """One trial's events, each with the trial as it was then. Superseded results only on request."""
        return self._histories(trial_id, superseded)[0]

    def results_of(self, trial: Trial) -> list[Result]:
        """The results of a trial as it is, or of its `earlier`, oldest first."""
        history = self._histories(trial.trial_id, False)[self.state.is_earlier(trial)]
        results = [then.last_result for event, then in history if isinstance(event, ev.Reported)]
        return [*results[:-1], trial.last_result] if results else []

    def _histories(self, trial_id: str, superseded: bool) -> tuple[TrialEvents, TrialEvents]:
        """Up to now, and up to the trial's `earlier`."""
        state = ExperimentState(self.folder.path, self.state.objectives)
        history: TrialEvents = []
        earlier: TrialEvents = []
        for event in self._events_at(self._offsets[trial_id]):
            trial = state.apply(event)
            assert trial is not None and isinstance(event, ev.TrialEvent)
            if isinstance(event, ev.TrialRewound) and not superseded:
                history = [(past, then) for past, then in history if getattr(past, "index", -1) < event.kept]
            elif isinstance(event, ev.TrialEnded) and trial.has_fallen_back and not superseded:
                since = [(past, then) for past, then in history if _ended_at(then) == _ended_at(trial)]
                history = earlier + [entry for entry in since if not isinstance(entry[0], ev.Reported)]
            history.append((event, trial))
            if isinstance(event, ev.TrialEnded) and trial.earlier is None:
                earlier = list(history)
        return history, earlier

    def last_offset(self, trial_id: str) -> int:
        """Where the trial's latest record begins."""
        return self._offsets[trial_id][-1]

    def latest_trials(self, count: int) -> list[str]:
        """The ids of the trials that were written about last."""
        return heapq.nlargest(count, self._offsets, key=self.last_offset)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        """The journal, at `size`. A repair moves records, so that all the known offsets would mislead."""
        with open(self.folder.journal, "rb") as file:
            file.seek(self.size - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:
                raise StorageError(f"{self.folder.journal} was rewritten. Open it again.")
            yield file

    def _events_at(self, offsets: Iterable[int]) -> Iterator[ev.Event]:
        with self._opened() as file:
            for offset in offsets:
                file.seek(offset)
                try:
                    yield from_line(file.readline(), self._load)
                except BadRecordError as error:
                    raise self._damage(str(error), f"byte {offset:,}") from None

    def _read_header(self, line: bytes) -> bool:
        if not line.endswith(b"\n") and header_line().startswith(line):
            return False
        check_format(self.folder, line)
        self.format = format_in(line)
        if self.format is None:
            raise self._damage("it is not a journal's first line")
        self.size = len(line)
        self._lines = 1
        return True

    def _damage(self, problem: str, place: str | None = None) -> StorageError:
        place = place or f"line {self._lines + 1}"
        damage = f"is damaged at {place}: {problem}"
        error = DamagedJournalError(
            f"{self.folder.journal} {damage}. Nothing was changed. "
            "To keep the original and save all that can be saved, run: "
            f"tune repair {shlex.quote(self.folder.path)}"
        )
        error.damage = damage
        return error


def has_lines(file: BinaryIO, count: int) -> bool:
    """Whether so many whole lines come next. The file stays where it is."""
    start = file.tell()
    found = all(file.readline().endswith(b"\n") for _ in range(count))
    file.seek(start)
    return found


def _config_in(event: ev.Event) -> dict[str, Any] | None:
    return getattr(event, "config", None)


def _ended_at(trial: Trial) -> int | None:
    return None if trial.earlier is None else trial.earlier.attempt


def check_format(folder: ExperimentFolder, first_line: bytes) -> None:
    """Raises StorageError for a journal of a later format than this release reads."""
    if (found := format_in(first_line) or 0) > FORMAT:
        raise StorageError(
            f"{folder.journal} has format version {found}, and this release of tune reads up to version "
            f"{FORMAT}. Upgrade tune to open it."
        )


def first_run(folder: ExperimentFolder) -> ev.RunStarted | None:
    """The settings that the experiment began with, read without the rest."""
    try:
        return next(
            (event for event, _ in JournalReader(folder).read() if isinstance(event, ev.RunStarted)), None
        )
    except StorageError:
        return None


def runs_of(folder: ExperimentFolder) -> list[ev.RunStarted]:
    """Each run's settings, oldest first, read without the other records. Damaged ones are left out."""
    runs = []
    with open(folder.journal, "rb") as file:
        for line in _lines_that_may_start_runs(folder, file):
            if starts_run(line):
                with contextlib.suppress(BadRecordError):
                    runs.append(cast(ev.RunStarted, from_line(line)))
    return runs


def _lines_that_may_start_runs(folder: ExperimentFolder, file: BinaryIO) -> Iterator[bytes]:
    try:
        place = Cache(folder, file).place
    except UnusableCacheError:
        file.seek(0)
    else:
        for offset in place.runs:
            file.seek(offset)
            yield file.readline()
        file.seek(place.size)
    yield from file


def newest_run(storage_path: str, name: str) -> ExperimentFolder | None:
    """The last experiment started under `name`, which may lie in `name_2` and so on."""
    return next(reversed(runs_named(storage_path, name)), None)


def runs_named(storage_path: str, name: str) -> list[ExperimentFolder]:
    """All the experiments started under `name`, oldest first."""
    runs = []
    for folder in experiments_in(storage_path):
        if re.fullmatch(re.escape(name) + r"(_\d+)?", folder.name):
            run = first_run(folder)
            if run is None:  # Damaged, perhaps: passing over it would look like starting again.
                runs.append((os.path.getmtime(folder.journal), folder.path))
            elif name in (folder.name, run.settings.get("name")):
                runs.append((run.time, folder.path))
    return [ExperimentFolder(path) for _, path in sorted(runs)]
