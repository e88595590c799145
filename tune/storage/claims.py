"""Claims: the files by which drivers on any host know of each other.

A claim is alive while its file keeps changing. Each host times that by its own clock. Every look opens the
file or its folder anew, which makes NFS ask the server instead of its cache.
"""

from __future__ import annotations

import errno
import os
import re
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import msgspec

from tune.space.values import encodable
from tune.storage import heartbeat
from tune.storage.files import StorageError
from tune.storage.folder import ExperimentFolder

BEAT_S = 1.0
"""How often a live claim's file changes."""
TRUST_S = 1.0
"""How long a driver goes on writing after it has last seen its claim in place."""

_LOOK_EVERY_S = 0.1
_NAME = re.compile(r"[0-9a-f]{16}")
_GONE = (errno.ENOENT, errno.ESTALE, errno.ENOTDIR)
_staked_here: set[str] = set()


class ClaimLostError(StorageError):
    """The driver's claim on its experiment is gone, so it must not write there again."""


class Holder(msgspec.Struct, frozen=True):
    """What a claim's file says, after its count of heartbeats."""

    description: str = "another process"
    machine: str = ""
    pid: int = 0
    path: str = ""
    device: int = 0
    inode: int = 0
    """These three say where the claim's file was made."""
    is_stand_in: bool = False
    """Whether it only answers commands, and so is soon gone."""


class Claim(msgspec.Struct, frozen=True):
    """A claim as it was when it was read."""

    path: str
    content: bytes

    @property
    def name(self) -> str:
        """Unique to one run of one driver."""
        return os.path.basename(self.path)

    @property
    def holder(self) -> Holder:
        """Unknown if the file is damaged."""
        try:
            return msgspec.json.decode(self.content[heartbeat.COUNT_WIDTH :], type=Holder)
        except (msgspec.DecodeError, UnicodeError):
            return Holder()

    def is_from_here(self) -> bool:
        """Whether its process id means here what it meant to its holder."""
        return self.holder.machine == this_machine()

    def is_void(self) -> bool:
        """Whether it is certain that no driver stands behind it. That can be known only on its own host."""
        if not self.is_from_here():
            return False
        pid = self.holder.pid
        is_gone = self.name not in _staked_here if pid == os.getpid() else has_ended(pid)
        return is_gone or self._is_copy()

    def _is_copy(self) -> bool:
        """On another device it could be the original, seen through a second mount."""
        holder = self.holder
        try:
            status = os.stat(self.path)
        except OSError:
            return False
        is_elsewhere = encodable(os.path.realpath(self.path)) != holder.path
        return is_elsewhere and status.st_dev == holder.device and status.st_ino != holder.inode


def claims_on(folder: ExperimentFolder) -> list[Claim]:
    """Every claim in the folder, alive or not."""
    os.close(os.open(folder.path, os.O_RDONLY))  # Or NFS may remember that there was no folder of claims.
    try:
        names = sorted(filter(_NAME.fullmatch, os.listdir(folder.claims)))
    except FileNotFoundError:
        return []
    return [claim for name in names if (claim := read_claim(os.path.join(folder.claims, name)))]


def read_claim(path: str) -> Claim | None:
    """None if it has been given up or taken away."""
    try:
        with open(path, "rb", buffering=0) as file:
            return Claim(path, file.read())
    except OSError as error:
        if error.errno in _GONE:
            return None
        raise


def first_to_beat(
    claims: Sequence[Claim], seconds: float, sleep: Callable[[float], None] = time.sleep
) -> Claim | None:
    """The first claim that changes. None if all stay as they are for that long, or are given up."""
    # Looks are counted, not timed: a stall of this process or of the file server says nothing of the holder.
    for _ in range(round(seconds / _LOOK_EVERY_S)):
        if not claims:
            break
        sleep(_LOOK_EVERY_S)
        fresh = [claim for past in claims if (claim := read_claim(past.path))]
        if changed := [claim for claim in fresh if claim not in claims]:
            return changed[0]
        claims = fresh
    return None


class _Heartbeat:
    """One helper process keeps all of this process's claims alive, for as long as there are any."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """In a forked child, the helper and the claims are the parent's."""
        self._lock = threading.Lock()
        self._paths: set[str] = set()
        self._process: subprocess.Popen[bytes] | None = None

    def add(self, path: str) -> None:
        """Keeps a claim alive."""
        with self._lock:
            self._paths.add(path)
            self._tell("+", path)
        self.revive()

    def remove(self, path: str) -> None:
        """Lets a claim fall silent."""
        with self._lock:
            if path in self._paths:
                self._paths.remove(path)
                self._tell("-", path)
            if not self._paths:
                self._stop()

    def revive(self) -> None:
        """Starts the helper if it is needed and has not begun, or has died."""
        with self._lock:
            if self._paths and (self._process is None or self._process.poll() is not None):
                self._stop()
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", heartbeat.__file__, str(os.getpid()), str(BEAT_S)],
                    bufsize=0,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,  # Out of reach of Ctrl-C, after which the driver still writes.
                )
                for path in self._paths:
                    self._tell("+", path)

    def _tell(self, sign: str, path: str) -> None:
        if self._process is not None and self._process.stdin is not None and self._process.poll() is None:
            with suppress(OSError):
                self._process.stdin.write(os.fsencode(f"{sign}{os.path.abspath(path)}\0"))

    def _stop(self) -> None:
        process = self._process
        self._process = None
        if process is not None:
            with process:
                process.kill()


_heartbeat = _Heartbeat()
os.register_at_fork(after_in_child=_heartbeat.forget)


class OwnClaim:
    """This driver's claim."""

    def __init__(self, folder: ExperimentFolder, *, is_stand_in: bool, beats_at_once: bool) -> None:
        self._folder = folder
        self._is_stand_in = is_stand_in
        self._beats_at_once = beats_at_once and not is_stand_in
        self.name = os.urandom(8).hex()
        self._path = os.path.join(folder.claims, self.name)
        self._late_start: threading.Timer | None = None
        self._turn = threading.Lock()
        self._seen_at = 0.0
        self._is_lost = False
        since = time.strftime("%Y-%m-%d %H:%M:%S")
        self.description = encodable(f"process {os.getpid()} on {socket.gethostname()}, since {since}")

    def stake(self) -> None:
        """Makes it visible to others. It is the caller's to see that it is the only one."""
        _staked_here.add(self.name)
        with suppress(FileExistsError):
            os.mkdir(self._folder.claims)
        # It appears whole, so that no cache can remember it as empty.
        with open(partial := f"{self._path}.partial", "xb") as file:
            status = os.fstat(file.fileno())
            place = (encodable(os.path.realpath(self._path)), status.st_dev, status.st_ino)
            holder = Holder(self.description, this_machine(), os.getpid(), *place, self._is_stand_in)
            file.write(b"%*d %s\n" % (heartbeat.COUNT_WIDTH, 0, msgspec.json.encode(holder)))
        os.rename(partial, self._path)
        if self._beats_at_once:
            self._begin_to_beat()
        else:
            self._late_start = threading.Timer(BEAT_S / 2, self._begin_to_beat)
            self._late_start.daemon = True
            self._late_start.start()

    def _begin_to_beat(self) -> None:
        with self._turn:
            if self.name in _staked_here:
                _heartbeat.add(self._path)

    def check(self) -> None:
        """Raises ClaimLostError if it has been taken away. It looks only if the last look is too old."""
        # The wall clock, since a monotonic one stands still while the machine sleeps.
        if abs(time.time() - self._seen_at) >= TRUST_S:
            self.confirm()

    def confirm(self) -> None:
        """As `check`, but it always looks."""
        now = time.time()
        if self._is_lost or read_claim(self._path) is None:
            self._is_lost = True
            self._seen_at = 0.0
            raise ClaimLostError(
                f"This run has lost its claim on {self._folder.path}, and has stopped without writing more. "
                "Another run took over while it was suspended or cut off, or the folder was moved or deleted."
            )
        self._seen_at = now
        _heartbeat.revive()

    def give_up(self) -> None:
        """Removes it, if it is there. That comes first, since Ctrl-C may cut the rest short."""
        for path in (self._path, f"{self._path}.partial"):
            with suppress(OSError):
                os.remove(path)
        with self._turn:
            _staked_here.discard(self.name)
        _heartbeat.remove(self._path)
        if self._late_start is not None:
            self._late_start.cancel()
            if self._late_start.is_alive():
                self._late_start.join()


def this_machine() -> str:
    """Equal for two processes only if they share their process ids. Hosts can share a name."""
    if sys.platform == "linux":
        with suppress(OSError), open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            return encodable(
                f"{socket.gethostname()} {file.read().strip()} {os.readlink('/proc/self/ns/pid')}"
            )
    if sys.platform == "darwin":  # A Mac's name changes with its network, and its boot time with its clock.
        import ctypes

        boot = ctypes.create_string_buffer(64)
        room = ctypes.byref(ctypes.c_size_t(len(boot)))
        if ctypes.CDLL(None).sysctlbyname(b"kern.bootsessionuuid", boot, room, None, ctypes.c_size_t(0)) == 0:
            return boot.value.decode()
    import psutil

    return encodable(f"{socket.gethostname()} {psutil.boot_time()}")


def has_ended(pid: int) -> bool:
    """Whether a process of this machine has."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return error.errno == errno.ESRCH
    import psutil

    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False
