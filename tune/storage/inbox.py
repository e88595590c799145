"""Commands on their way to an experiment's driver. Each is a file, named by its key, until it is answered."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress

import msgspec

from tune.core.commands import Command
from tune.core.errors import TuneError
from tune.storage.claims import claims_on
from tune.storage.files import cannot_write, write_atomically
from tune.storage.folder import ExperimentFolder
from tune.storage.lock import live_driver
from tune.storage.reader import JournalReader

_KEY = re.compile(r"[0-9a-f]{32}")
_LONGEST_COMMAND = 1 << 20
_POLL_S = 0.05


class NotRunningError(TuneError):
    """No driver holds the experiment."""


class Inbox:
    """The driver's end: the commands that `send` has left in the experiment's folder."""

    def __init__(self, folder: ExperimentFolder) -> None:
        self._folder = folder
        self._next_look = 0.0

    def commands(self) -> list[tuple[str, Command | None]]:
        """Those that have not been acknowledged, each after its key. None is one that cannot be read."""
        found: list[tuple[str, Command | None]] = []
        if time.monotonic() < self._next_look:  # A simulation's clock asks thousands of times a second.
            return found
        self._next_look = time.monotonic() + _POLL_S
        with suppress(FileNotFoundError):  # A successor may have cleared it.
            for key in sorted(filter(_KEY.fullmatch, os.listdir(self._folder.inbox))):
                found.append((key, _read(os.path.join(self._folder.inbox, key))))
        return found

    def acknowledge(self, key: str) -> None:
        """Removes a command whose answer is in the journal."""
        with suppress(OSError):  # If it stays, it only gets the same answer again.
            os.remove(os.path.join(self._folder.inbox, key))


def _read(path: str) -> Command | None:
    try:
        with open(path, "rb") as file:
            command: Command = msgspec.json.decode(file.read(_LONGEST_COMMAND), type=Command)
    except (msgspec.DecodeError, UnicodeError, PermissionError, IsADirectoryError):
        return None
    return command


def send(reader: JournalReader, command: Command, patience_s: float) -> None:
    """Sends a command to the driver of the reader's experiment, and returns once it has been accepted.

    Raises:
        NotRunningError: There is no driver, or it ended without an answer.
        TuneError: The command was refused, or not answered in time. Then it stands until this run ends.
    """
    folder = reader.folder
    key = f"{time.time_ns():016x}{os.urandom(8).hex()}"  # Keys sort by age.
    path = os.path.join(folder.inbox, key)
    deadline = time.monotonic() + patience_s
    while True:
        driver = live_driver(folder)  # Before reading, since it may answer and then end.
        if answer := reader.read_all().state.answers.get(key):
            break
        if driver is None:
            raise NotRunningError(f"{folder.path} is not running.")
        if reader.format == 1 and not claims_on(folder):
            raise TuneError(
                f"{folder.path} is being run by an earlier release of tune, as {driver}. "
                "Use that release's command, or stop the run with Ctrl-C or kill."
            )
        _post(folder, path, command)
        if time.monotonic() > deadline:
            raise TuneError(
                f"{folder.path} has not answered in {patience_s:g} s, and will obey when it next can. "
                f"It is run by {driver}."
            )
        time.sleep(_POLL_S)
    if answer.refusal:
        raise TuneError(answer.refusal)


def _post(folder: ExperimentFolder, path: str, command: Command) -> None:
    """Called again and again, since a driver that is still starting clears its inbox."""
    try:
        with suppress(FileNotFoundError):
            if not os.path.exists(path):
                write_atomically(path, msgspec.json.encode(command))
    except OSError as error:
        raise cannot_write(folder.path, error) from None
