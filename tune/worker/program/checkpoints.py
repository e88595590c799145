"""The checkpoints that a program saves, and the one that it is to continue from."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tune.core.checkpoint import Checkpoint
from tune.worker.program.output import CHECKPOINT_KEY
from tune.worker.program.results import CommandError

_COUNTER = re.compile(r"(?i)(?:\w+[_/])?(?:epoch|step|iter|iteration|round)s?")


@dataclass
class SavedFolders:
    """The program runs on while a checkpoint is copied, so each must have a folder of its own."""

    checkpoint_dir: str
    cwd: str
    _used: set[str] = field(default_factory=set)

    def find(self, name: str) -> str:
        """The path of the folder that the program has named. One that was named before is refused."""
        places = [os.path.normpath(os.path.join(base, name)) for base in (self.checkpoint_dir, self.cwd)]
        if self.checkpoint_dir in places or self._used.intersection(places):
            raise CommandError(
                f"{CHECKPOINT_KEY}={name} could be overwritten while it is copied. "
                "Save each checkpoint to a new folder, such as $TUNE_CHECKPOINT_DIR/$epoch."
            )
        if (path := next(filter(os.path.isdir, places), None)) is None:
            raise CommandError(
                f"{CHECKPOINT_KEY}={name} is not a folder. Save first, then print it last on its line."
            )
        self._used.add(path)
        return path

    def discard(self, path: str) -> None:
        """Removes a stored checkpoint's folder, unless the program put it somewhere of its own."""
        if path.startswith(self.checkpoint_dir + os.sep):
            shutil.rmtree(path, ignore_errors=True)


class RestoreFolder:
    """A copy of a checkpoint, which the program cannot spoil, and which tells whether it was used.

    Its path leads through a symbolic link. Any use of the path sets the link's access time.
    """

    def __init__(self, checkpoint: Checkpoint, scratch: str, is_known: Callable[[], bool]) -> None:
        """`is_known` says whether the program's text refers to the folder."""
        self._saved_with = checkpoint.metrics
        self._is_known = is_known
        self._link = os.path.join(scratch, "given")
        self.path = checkpoint.to_directory(os.path.join(scratch, "restore"))
        with suppress(OSError, NotImplementedError):
            os.symlink(".", self._link)
            self._reset()
            os.stat(path := os.path.join(self._link, "restore"))
            if self.was_used():
                self._reset()
                self.path = path

    def _reset(self) -> None:
        os.utime(self._link, (0, 0), follow_symlinks=False)

    def was_used(self) -> bool:
        """Whether the link has been followed. False where the file system cannot tell."""
        return os.path.islink(self._link) and os.lstat(self._link).st_atime > 0

    def is_ignored(self, first_result: Mapping[str, Any]) -> bool:
        """In doubt it is not: a program may keep its state elsewhere, or count its epochs anew."""
        if self.was_used():
            return False
        advances = [
            value > before
            for name, value in first_result.items()
            if _COUNTER.fullmatch(name)
            and isinstance(value, int | float)
            and isinstance(before := self._saved_with.get(name), int | float)
        ]
        shows_use = self.path.startswith(self._link)
        return not any(advances) and (shows_use or (bool(advances) and not self._is_known()))
