"""Removing an experiment, and what all deleting on a user's order shares."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress

from tune.core.events import TrialCreated
from tune.core.state import ExperimentState
from tune.storage.files import FULL_DISK_ERRORS, StorageError, fsync_path, writing_to
from tune.storage.folder import ExperimentFolder
from tune.storage.lock import BusyError, DriverLock, live_run
from tune.storage.records import BadRecordError, from_line, is_record


def refuse_if_live(folder: ExperimentFolder, state: ExperimentState | None) -> None:
    """`state` is None if the journal cannot be read."""
    is_open = state is not None and state.is_open
    if is_open or live_run(folder):
        advice = "Stop it first" if is_open else "Wait for its end, or stop it first"
        raise BusyError(
            f"{folder.name} is {'open for trials' if is_open else 'running'}, so nothing was deleted. "
            f"{advice}: tune stop {shlex.quote(folder.path)}"
        )


def changed_meanwhile(folder: ExperimentFolder) -> StorageError:
    """What the user has agreed to no longer holds."""
    return StorageError(f"{folder.name} has changed meanwhile, so nothing more was deleted. Run this again.")


def delete_tree(path: str) -> None:
    """A file, a link, or a folder with all that it holds. It follows no link."""
    try:
        (shutil.rmtree if os.path.isdir(path) and not os.path.islink(path) else os.remove)(path)
    except OSError as error:
        if os.path.lexists(path):
            raise StorageError(
                f"Cannot delete {path}: {error}. Put that right, and run this again to delete the rest."
            ) from None


class Removal:
    """Making one only reads. The journal may be damaged, or a removal may have been cut short."""

    def __init__(self, folder: ExperimentFolder) -> None:
        if os.path.islink(folder.path):
            raise StorageError(
                f"{folder.path} is a link, so nothing was deleted. "
                f"To remove the experiment that it leads to, name {os.path.realpath(folder.path)}."
            )
        self._folder = folder
        self.has_begun = not os.path.exists(folder.journal)
        """Whether an earlier removal was cut short."""
        journal = folder.removed_journal if self.has_begun else folder.journal
        self._size = os.path.getsize(journal)
        self._trial_folders = _trial_folders(journal)

    def _is_own(self, name: str) -> bool:
        """A link goes too, since nothing is lost with it. So does what a Mac's Finder leaves behind."""
        is_worthless = name == ".DS_Store" or os.path.islink(os.path.join(self._folder.path, name))
        return name in self._trial_folders or self._folder.is_own(name) or is_worthless

    def foreign_names(self) -> list[str]:
        """What somebody else has put beside the trials' folders. It stays."""
        return sorted(name for name in os.listdir(self._folder.path) if not self._is_own(name))

    def own_paths(self) -> list[str]:
        """What goes."""
        names = filter(self._is_own, os.listdir(self._folder.path))
        return [os.path.join(self._folder.path, name) for name in names]

    def carry_out(self, notify: Callable[[str], None]) -> None:
        """One rename ends the experiment, so no kill leaves one that opens and lacks files."""
        folder = self._folder
        if not self.has_begun:
            with writing_to(folder.path):
                self._end_experiment(notify)
        for path in sorted(self.own_paths(), key=lambda path: path == folder.removed_journal):
            delete_tree(path)
        with suppress(OSError):
            os.rmdir(folder.path)

    def _end_experiment(self, notify: Callable[[str], None]) -> None:
        folder = self._folder
        with ExitStack() as held:
            try:
                held.enter_context(DriverLock(folder, notify))
            except OSError as error:
                if error.errno not in FULL_DISK_ERRORS:
                    raise
                refuse_if_live(folder, None)  # On a full disk, nobody else can stake a claim either.
            if os.path.getsize(folder.journal) != self._size:
                raise changed_meanwhile(folder)
            os.rename(folder.journal, folder.removed_journal)
            fsync_path(folder.path)


def _trial_folders(journal: str) -> set[str]:
    """Those with names of the user's choosing. Raises StorageError if the file is no journal of ours."""
    folders = set()
    is_ours = not os.path.getsize(journal)
    with open(journal, "rb") as file:
        for line in file:
            is_ours = is_ours or is_record(line)
            with suppress(BadRecordError):
                if b'"folder":' in line and isinstance(event := from_line(line), TrialCreated):
                    folders.add(event.folder_name)
    if not is_ours:
        raise StorageError(f"{journal} is not a journal of tune's, so nothing was deleted.")
    return folders
