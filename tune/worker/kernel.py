"""Linux's help with ending whole process trees. Elsewhere, process groups alone do it."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: None


def signal_on_parent_death(signal_number: int) -> None:
    """Has the kernel send it when the thread that forked this process ends."""
    _prctl(_PR_SET_PDEATHSIG, signal_number, 0, 0, 0)


def adopt_orphans() -> None:
    """Descendants whose parents die become this process's children, even those in a session of their own."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def send_signal(pid: int, number: int) -> bool:
    """Whether it arrived. A negative id names a process group, and signal 0 only looks."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)
        return True
    return False


def child_pids() -> list[int]:
    """The children of this process's main thread."""
    try:
        with open(f"/proc/self/task/{os.getpid()}/children", "rb", buffering=0) as file:
            return [int(pid) for pid in file.read().split()]
    except FileNotFoundError:
        import psutil

        return [child.pid for child in psutil.Process().children()]


def has_children() -> bool:
    """Reaps those that have ended."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def native_thread_names() -> list[str]:
    """One for each thread of this process, Python's or not."""
    names = []
    for thread in os.listdir("/proc/self/task") if os.path.isdir("/proc/self/task") else ():
        with suppress(OSError), open(f"/proc/self/task/{thread}/comm") as file:
            names.append(file.read().strip())
    return names
