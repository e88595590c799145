"""Rewrites a damaged journal with all that can be saved, and keeps the original."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from tune.core import events as ev
from tune.core.seeds import trial_seed
from tune.core.standings import by_config
from tune.core.state import ExperimentState, number_of, trial_id_for
from tune.core.trial import FULLY_TRAINED, Decision, Role, Status, StopReason, Trial
from tune.storage.checkpoints import FolderStore
from tune.storage.consistency import inconsistency
from tune.storage.files import write_atomically
from tune.storage.folder import ExperimentFolder
from tune.storage.lock import DriverLock
from tune.storage.reader import check_format
from tune.storage.records import BadRecordError, format_in, from_line, header_line, to_line

_RECORD_START = b'{"crc":"'


@dataclass
class RepairReport:
    """What a repair has kept, dropped and mended."""

    dropped_lines: list[int] = field(default_factory=list)
    mended: int = 0
    """Records that were renumbered or made up to bridge the dropped ones."""
    trials: int = 0
    results: int = 0
    original: str | None = None
    """Where the damaged journal now lies; None if it was sound."""


def repair(folder: ExperimentFolder, notify: Callable[[str], None] = lambda _: None) -> RepairReport:
    """`notify` hears of a wait for a dead driver's claim."""
    with DriverLock(folder, notify, beats_at_once=False) as lock:
        folder = lock.folder
        mender = _Mender(folder)
        with open(folder.journal, "rb") as file:
            for number, line in enumerate(file, start=1):
                mender.take(number, line)
        mender.end_trials_without_config()
        if mender.report.dropped_lines or mender.report.mended:
            _replace_journal(folder, mender)
        return mender.report


def _replace_journal(folder: ExperimentFolder, mender: _Mender) -> None:
    folder.check_claim()
    names = (f"{folder.journal}.damaged{f'_{number}' if number > 1 else ''}" for number in itertools.count(1))
    mender.report.original = next(name for name in names if not os.path.exists(name))
    shutil.copy2(folder.journal, mender.report.original)
    # A resume would take these for leftovers of a crash, and delete them.
    for path in list(FolderStore(folder).unrecorded(mender.state)):
        os.rename(os.path.join(folder.path, path), os.path.join(folder.path, f"{path}.unrecorded"))
    with contextlib.suppress(FileNotFoundError):
        os.remove(folder.cache)
    write_atomically(folder.journal, *map(_standing_alone, mender.lines), staging=folder.staging)


def _standing_alone(line: bytes) -> bytes:
    """An order would hide the records after it if some of its own were dropped."""
    if b'"follows"' in line and isinstance(event := from_line(line), ev.Commanded):
        return to_line(replace(event, follows=0))
    return line


class _Mender:
    def __init__(self, folder: ExperimentFolder) -> None:
        self.folder = folder
        self.state = ExperimentState(folder.path)
        self.lines = [header_line()]
        self.report = RepairReport()
        self._without_config: list[str] = []
        self._seen: set[bytes] = set()
        self._skipped: dict[str, int] = {}
        self._before_damage: set[str] = set()
        """The trials that were running at a dropped line, and have reported nothing since."""
        self._lost_score: set[str] = set()
        """Those that have lost a result, and have reported no score since."""

    def take(self, number: int, line: bytes) -> None:
        if number == 1:
            check_format(self.folder, line)
            self.report.mended += format_in(line) is None
        if line.isspace() or (number == 1 and format_in(line) and line.count(_RECORD_START) == 1):
            return
        kept = [self._keep(piece) for piece in _pieces(line)]
        if not all(kept):
            self.report.dropped_lines.append(number)
        self.report.mended += len(kept) > 1

    def _keep(self, line: bytes) -> bool:
        try:
            event = from_line(line)
        except BadRecordError:
            running = (trial.trial_id for trial in self.state.trials if trial.status is Status.RUNNING)
            self._before_damage.update(running)
            return False
        if line in self._seen:
            return False
        self._seen.add(line)
        if isinstance(event, ev.TrialEvent):
            self._create_missing_trials(event)
        mended = self._bridged(event)
        if inconsistency(self.state, mended) or self._saves_lost_step(mended):
            return False
        self._append(mended, line if mended is event else None)
        if isinstance(mended, ev.Reported):
            self._note_score(mended)
        return True

    def _saves_lost_step(self, event: ev.Event) -> bool:
        """Such a checkpoint would pass for that of the step before."""
        if not isinstance(event, ev.CheckpointSaved) or event.trial_id not in self._before_damage:
            return False
        return not event.checkpoint.startswith(self._path_of_last_result(self.state[event.trial_id]))

    def _path_of_last_result(self, trial: Trial) -> str:
        index = trial.progress.results + self._skipped.get(trial.trial_id, 0) - 1
        return f"{trial.folder}/checkpoint_{index:06d}"

    def _note_score(self, event: ev.Reported) -> None:
        progress = self.state[event.trial_id].progress
        if event.skipped:
            self._lost_score.add(event.trial_id)
        if progress.scored is progress.last:
            self._lost_score.discard(event.trial_id)
        self._before_damage.discard(event.trial_id)

    def _bridged_ending(self, event: ev.TrialEnded) -> ev.Event:
        """A trial whose last score is lost is not complete: an earlier one would pass for its final one."""
        trial = self.state[event.trial_id]
        name = event.trial_id
        if event.results is None:  # The first release did not count them.
            lacks_last = name in self._before_damage and trial.decision is not Decision.STOP
        else:
            lacks_last = event.results > trial.progress.results + self._skipped.get(name, 0)
        if event.reason in FULLY_TRAINED and (lacks_last or name in self._lost_score):
            return ev.TrialInterrupted(event.time, name, "driver")
        path = self._path_of_last_result(trial)
        is_unrecorded = FolderStore(self.folder).exists(path) and not self.state.has_checkpoint(name, path)
        if name in self._before_damage and is_unrecorded and not lacks_last:
            self._append(ev.CheckpointSaved(event.time, name, path))  # A class's last save.
        if event.results in (None, trial.progress.results):
            return event
        return replace(event, results=trial.progress.results)

    def _append(self, event: ev.Event, original_line: bytes | None = None) -> None:
        self.state.apply(event)
        self.lines.append(original_line or to_line(event))
        self.report.mended += original_line is None
        self.report.trials = len(self.state.trials)
        self.report.results += isinstance(event, ev.Reported)

    def _bridged(self, event: ev.Event) -> ev.Event:
        if isinstance(event, ev.TrialEnded):
            return self._bridged_ending(event)
        if not isinstance(event, ev.Reported | ev.TrialRewound) or not inconsistency(self.state, event):
            return event
        trial = self.state[event.trial_id]
        if isinstance(event, ev.TrialRewound):
            return replace(event, kept=trial.saved.progress.results if trial.saved and event.kept else 0)
        if event.index < trial.progress.results:  # The lost record was a rewind.
            self._append(self._bridged(ev.TrialRewound(event.time, event.trial_id, event.index)))
            trial = self.state[event.trial_id]
        # Later steps keep their true numbers, though their places in the history move up.
        gap = max(event.index - trial.progress.results, 0)
        skipped = max(gap - self._skipped.get(event.trial_id, 0), 0)
        self._skipped[event.trial_id] = gap
        return replace(event, index=trial.progress.results, skipped=skipped)

    def _create_missing_trials(self, event: ev.TrialEvent) -> None:
        run = self.state.run
        run_seed, seeds = (run.seed, run.settings.get("seeds_per_config", 1)) if run else (0, 1)
        for number in range(
            len(self.state.trials), number_of(event.trial_id) + (not isinstance(event, ev.TrialCreated))
        ):
            trial_id = trial_id_for(number)
            config = self._logged_config(trial_id)
            role, config_id, replicate = self._place_of_next(config, seeds)
            seed = trial_seed(run_seed, role, config_id, replicate, seeds)
            self._without_config.append(trial_id)
            created = ev.TrialCreated(
                event.time, trial_id, config, seed, config_id, {"cpu": 1}, replicate, role
            )
            self._append(replace(created, is_baseline=self._is_baseline(role, config_id, replicate)))

    def _is_baseline(self, role: Role, config_id: int, replicate: int) -> bool:
        """Of the next trial. A baseline that is owed is the first config to be created."""
        if role == "confirmation":
            return config_id == self.state.baselines.config_id
        if not replicate:
            return self.state.baselines.is_owed
        return any(trial.is_baseline for trial in self.state.trials if trial.config_id == config_id)

    def _place_of_next(self, config: dict[str, Any], seeds_per_config: int) -> tuple[Role, int, int]:
        """Its role, config id and replicate. Wrong ones would put its score into another config's mean."""
        run = self.state.run
        trials = self.state.trials
        searched = [trial for trial in trials if trial.role == "search"]
        if run is None or not searched:
            return "search", len(trials), 0
        if run.only_confirms or (self.state.search_ended and len(searched) >= (run.planned or math.inf)):
            fresh = by_config(trials, "confirmation")
            alike = [trial.config_id for trial in searched if self._logged_config(trial.trial_id) == config]
            if config and alike:
                config_id = min(alike, key=lambda each: each not in fresh)
                return "confirmation", config_id, len(fresh.get(config_id, ()))
            return "search", len(trials), 0
        if searched[-1].replicate + 1 < seeds_per_config and searched[-1].origin != "added":
            return "search", searched[-1].config_id, searched[-1].replicate + 1
        return "search", max(trial.config_id for trial in searched) + 1, 0

    def _logged_config(self, trial_id: str) -> dict[str, Any]:
        try:
            with open(os.path.join(self.folder.path, trial_id, "params.json"), encoding="utf-8") as file:
                return dict(json.load(file))
        except (OSError, ValueError, TypeError):
            return {}

    def end_trials_without_config(self) -> None:
        """`params.json` is good enough to show, but it keeps no tuples or objects to train with."""
        for trial_id in self._without_config:
            if not self.state[trial_id].is_finished:
                error = "The record of this trial's config was lost when the journal was damaged."
                self._append(ev.TrialEnded(self.state.latest_time, trial_id, StopReason.ERROR, error))


def _pieces(line: bytes) -> Iterator[bytes]:
    """Damage that hits a line break joins records, which may each be whole."""
    try:
        from_line(line)
    except BadRecordError:
        before, *records = line.split(_RECORD_START)
        if before:
            yield before
        yield from (_RECORD_START + record[: record.rfind(b"}") + 1] + b"\n" for record in records)
    else:
        yield line.rstrip(b"\r\n") + b"\n"
