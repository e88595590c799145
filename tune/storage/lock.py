"""One driver at a time. The kernel holds the lock, so it dies with its owner."""

from __future__ import annotations

import errno
import os
import socket
import sys
import time

from tune.storage.files import StorageError
from tune.storage.folder import ExperimentFolder

if sys.platform == "win32":
    raise StorageError("tune runs trials on Linux and macOS. On Windows, use it inside WSL.")

import fcntl

_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP)
_held: set[int] = set()


def _drop_in_forked_child() -> None:
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_drop_in_forked_child)


class DriverLock:
    def __init__(self, folder: ExperimentFolder) -> None:
        self._descriptor = os.open(folder.lock, os.O_RDWR | os.O_CREAT, 0o666)
        _held.add(self._descriptor)
        self.is_enforced = True
        try:
            self._acquire(folder)
        except BaseException:
            self.release()
            raise

    def _acquire(self, folder: ExperimentFolder) -> None:
        try:
            # A reader holds the lock for an instant to see if the run is alive, so try more than once.
            taken = any(_try_lock(self._descriptor, fcntl.LOCK_EX, wait=0.02) for _ in range(10))
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            taken, self.is_enforced = True, False
        if not taken:
            raise StorageError(
                f"{folder.path} is being run by {_owner(self._descriptor)}. "
                "Wait for that run or stop it, or choose another name."
            )
        owner = f"process {os.getpid()} on {socket.gethostname()}, since {time.strftime('%Y-%m-%d %H:%M:%S')}"
        os.pwrite(self._descriptor, owner.ljust(200).encode(), 0)

    def release(self) -> None:
        if self._descriptor in _held:
            _held.remove(self._descriptor)
            os.close(self._descriptor)
        self._descriptor = -1


def live_driver(folder: ExperimentFolder) -> str | None:
    """Who is running the experiment now, if anyone."""
    try:
        with open(folder.lock, "rb") as file:
            return None if _try_lock(file.fileno(), fcntl.LOCK_SH, wait=0) else _owner(file.fileno())
    except OSError:
        return None


def _try_lock(descriptor: int, kind: int, *, wait: float) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        time.sleep(wait)
        return False
    return True


def _owner(descriptor: int) -> str:
    return os.pread(descriptor, 400, 0).decode(errors="replace").strip() or "another process"
