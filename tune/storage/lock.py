"""One driver at a time, on any file system.

A driver stakes a claim, and runs only if it then sees no other that is alive. It also takes `flock`, which
gives a quicker answer where it works, and is all that earlier releases know.
"""

from __future__ import annotations

import math
import os
import random
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from tune.storage.claims import TRUST_S, Claim, ClaimLostError, OwnClaim, claims_on, first_to_beat
from tune.storage.files import StorageError, fsync_path
from tune.storage.folder import ExperimentFolder

if sys.platform == "win32":
    raise StorageError("tune runs trials on Linux and macOS. On Windows, use it inside WSL.")

import fcntl

LAPSE_S = 30.0
"""How long a claim must give no sign of life before another driver takes over."""
GLANCE_S = 3.0
"""How long a reader waits for a sign of life."""

_FOR_A_STAND_IN_S = 10.0
_UNCLAIMED_MAIL_S = 3600.0

_locked: set[int] = set()
_last_seen: dict[str, tuple[Claim, float]] = {}
"""For readers: each claim by its path, with the time until which it counts as alive."""


def _unlock_in_forked_child() -> None:
    while _locked:
        os.close(_locked.pop())


os.register_at_fork(after_in_child=_unlock_in_forked_child)


class BusyError(StorageError):
    """Another driver has the experiment."""


@dataclass(frozen=True)
class _ClaimedFolder(ExperimentFolder):
    claim: OwnClaim = field(compare=False, repr=False)

    @property
    def staging(self) -> str:
        return os.path.join(super().staging, self.claim.name)

    def check_claim(self) -> None:
        self.claim.check()


class DriverLock:
    """The right to write in an experiment's folder. Raises BusyError if another driver has it.

    Args:
        notify: Told when there is a wait for a silent driver's claim to lapse.
        sleep: Does the waiting. It can raise to end the wait.
        is_stand_in: Whether it is only for answering commands. Any other lock waits a little for such a one.
        beats_at_once: False starts the heartbeat's process only if the lock lasts. A timer does that, so it
            is for a process that runs no training, which could hold the GIL.
    """

    def __init__(
        self,
        folder: ExperimentFolder,
        notify: Callable[[str], None] = lambda _: None,
        sleep: Callable[[float], None] = time.sleep,
        *,
        is_stand_in: bool = False,
        beats_at_once: bool = True,
    ) -> None:
        self._shared = ExperimentFolder(folder.path)
        self._notify = notify
        self._sleep = sleep
        self._claim = OwnClaim(self._shared, is_stand_in=is_stand_in, beats_at_once=beats_at_once)
        self._is_stand_in = is_stand_in
        self.follows_crash = False
        """Whether the driver before it died."""
        self._descriptor = -1
        self._pid = os.getpid()
        self._is_held = False
        self.folder: ExperimentFolder = _ClaimedFolder(folder.path, self._claim)
        """The folder to write through. Its `check_claim` is real, and its `staging` is this driver's own."""
        try:
            self._acquire_after_stand_ins()
        except BaseException:
            self.release()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        try:
            if self._is_held and isinstance(error, Exception) and not isinstance(error, ClaimLostError):
                with suppress(OSError):
                    self._claim.confirm()  # A lost claim is then the cause to name.
        finally:
            self.release()

    def _acquire_after_stand_ins(self) -> None:
        deadline = time.monotonic() + (0 if self._is_stand_in else _FOR_A_STAND_IN_S)
        while True:
            try:
                return self._acquire()
            except BusyError:
                self._drop_flock()
                is_a_run = any(not claim.holder.is_stand_in for claim in claims_on(self._shared))
                if is_a_run or is_held_without_claim(self._shared) or time.monotonic() > deadline:
                    raise
            self._sleep(0.02)

    def _acquire(self) -> None:
        while True:
            past = claims_on(self._shared)
            silent = [claim for claim in past if not claim.is_void()]
            self._outwait(silent)
            self._take_flock(past)
            self._claim.stake()
            # Of two drivers that get here together, at least one sees the other.
            left = [claim for claim in claims_on(self._shared) if claim.name != self._claim.name]
            if all(claim in past for claim in left):
                break
            self._claim.give_up()
            self._drop_flock()
            self._sleep(random.SystemRandom().uniform(0, 0.2))
        os.pwrite(self._descriptor, self._claim.description.ljust(200).encode(), 0)
        self.follows_crash = bool(left)
        for claim in left:
            with suppress(FileNotFoundError):
                os.remove(claim.path)
        if lapsed := [claim for claim in left if claim in silent]:
            self._shut_out(lapsed)
        self._claim.confirm()
        self._is_held = True
        self._prepare_staging()

    def _outwait(self, claims: Sequence[Claim]) -> None:
        """Returns when all have lapsed or been given up."""
        alive = _known_alive(self._shared, claims) or first_to_beat(claims, GLANCE_S, self._sleep)
        if alive is None and (still := [claim for claim in claims_on(self._shared) if claim in claims]):
            self._notify(
                f"{self._shared.path} was being run by {still[0].holder.description}, which has gone silent. "
                f"Unless it is heard from within {LAPSE_S:g} s, this run takes over."
            )
            alive = first_to_beat(still, LAPSE_S - GLANCE_S, self._sleep)
        if alive is not None:
            raise self._refusal(alive.holder.description)

    def _take_flock(self, lapsed: Sequence[Claim]) -> None:
        while True:
            self._descriptor = os.open(self._shared.lock, os.O_RDWR | os.O_CREAT, 0o666)
            _locked.add(self._descriptor)
            # A reader holds the lock for an instant to see if the run is alive, so try more than once.
            if any(_try_flock(self._descriptor, fcntl.LOCK_EX, wait=0.02) for _ in range(10)):
                return
            owner = _owner(self._descriptor)
            if all(owner != claim.holder.description for claim in lapsed):
                raise self._refusal(owner)
            # A suspended driver keeps its lock, and a file server may keep a dead host's for ever.
            self._drop_flock()
            with suppress(FileNotFoundError):
                os.remove(self._shared.lock)

    def _refusal(self, owner: str) -> BusyError:
        return BusyError(
            f"{self._shared.path} is being run by {owner}. "
            "Wait for that run or stop it, or choose another name."
        )

    def _shut_out(self, lapsed: Sequence[Claim]) -> None:
        """Their drivers may wake at any time, even between a check and a write. That write must miss."""
        time.sleep(2 * TRUST_S)  # One that is awake sees by then that its claim is gone.
        os.makedirs(self.folder.staging)
        copy = shutil.copy2(self._shared.journal, self.folder.staging)
        fsync_path(copy)
        os.replace(copy, self._shared.journal)
        fsync_path(self._shared.path)
        # Checkpoints come and go by way of a driver's staging folder. A file in its place blocks both.
        for claim in lapsed:
            staging = os.path.join(self._shared.staging, claim.name)
            while not os.path.isfile(staging):
                with suppress(FileNotFoundError):
                    os.rename(staging, os.path.join(self._shared.staging, os.urandom(4).hex()))
                with suppress(FileExistsError, IsADirectoryError):  # A trial has made it again.
                    os.close(os.open(staging, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666))

    def _prepare_staging(self) -> None:
        os.makedirs(self.folder.staging, exist_ok=True)
        leftovers = [entry.path for entry in os.scandir(self._shared.staging) if entry.is_dir()]
        self._claim.check()  # After listing, or a successor's folder could be among them.
        # A command that a run never answered is not meant for the next.
        kept = [self.folder.answers, self.folder.uploads, *[self.folder.inbox] * self._is_stand_in]
        for path in leftovers:
            if path in kept:
                _remove_unclaimed(path)
            elif path != self.folder.staging:
                shutil.rmtree(path, ignore_errors=True)
        if not self._is_stand_in:  # Now, so that it is the driver's own, whoever sends the first command.
            os.makedirs(self.folder.inbox, exist_ok=True)

    def delete_folder(self) -> None:
        """Deletes the whole experiment and releases it. Raises ClaimLostError if it is no longer ours."""
        self._claim.confirm()
        self._is_held = False
        shutil.rmtree(self._shared.path, ignore_errors=True)
        self.release()

    def release(self) -> None:
        """Tidies up and lets the next driver in. After a lost claim, it touches nothing of the next one's."""
        if os.getpid() != self._pid:
            return
        try:
            shutil.rmtree(self.folder.staging, ignore_errors=True)
            if self._is_held:
                with suppress(OSError, ClaimLostError):
                    self._claim.confirm()
                    for path in (self.folder.inbox, self.folder.answers, self.folder.uploads):
                        with suppress(OSError):
                            os.rmdir(path)
                    os.rmdir(self._shared.staging)
        finally:
            self._is_held = False
            self._drop_flock()
            self._claim.give_up()

    def _drop_flock(self) -> None:
        if self._descriptor in _locked:
            _locked.remove(self._descriptor)
            os.close(self._descriptor)
        self._descriptor = -1


def _remove_unclaimed(folder: str) -> None:
    """What has lain there for long was left by a sender that died."""
    with suppress(OSError):
        for entry in list(os.scandir(folder)):
            if entry.stat().st_mtime < time.time() - _UNCLAIMED_MAIL_S:
                (shutil.rmtree if entry.is_dir() else os.remove)(entry.path)


def is_held_without_claim(folder: ExperimentFolder) -> bool:
    """Whether the first release runs the experiment. Later ones are seen so only for an instant."""
    for _ in range(3):
        if claims_on(folder) or _flock_owner(folder) is None:
            return False
        time.sleep(0.1)
    return True


def live_run(folder: ExperimentFolder) -> bool:
    """As `live_driver`, but a stand-in does not count."""
    with suppress(OSError):
        if (claims := claims_on(folder)) and all(claim.holder.is_stand_in for claim in claims):
            return False
    return live_driver(folder) is not None


def live_driver(folder: ExperimentFolder) -> str | None:
    """Who is running the experiment now, if anyone. The first call can take `GLANCE_S`. It writes nothing."""
    try:
        claims = claims_on(folder)
        owner = _flock_owner(folder)
        if owner is not None and all(owner != claim.holder.description for claim in claims):
            return owner
        claims = [claim for claim in claims if not claim.is_void()]
        alive = _known_alive(folder, claims) or next(filter(_seems_alive, claims), None)
    except OSError:
        return None
    return None if alive is None else alive.holder.description


def _seems_alive(claim: Claim) -> bool:
    """One that this process has seen alive stays so until it would lapse, so that polling never waits."""
    before, until = _last_seen.get(claim.path, (None, -math.inf))
    if claim != before:
        changed = claim if time.monotonic() < until else first_to_beat([claim], GLANCE_S)
        until = -math.inf if changed is None else time.monotonic() + LAPSE_S
        _last_seen[claim.path] = (changed or claim, until)
    return time.monotonic() < until


def _known_alive(folder: ExperimentFolder, claims: Sequence[Claim]) -> Claim | None:
    """A claim whose driver holds the lock on this host. It is alive, even if it is suspended."""
    here = [claim for claim in claims if claim.is_from_here()]
    owner = _flock_owner(folder) if here else None
    return next((claim for claim in here if claim.holder.description == owner), None)


def _flock_owner(folder: ExperimentFolder) -> str | None:
    try:
        with open(folder.lock, "rb") as file:
            return None if _try_flock(file.fileno(), fcntl.LOCK_SH, wait=0) else _owner(file.fileno())
    except FileNotFoundError:
        return None


def _try_flock(descriptor: int, kind: int, *, wait: float) -> bool:
    """False only if another process holds it. File systems that have no locks fail in many ways."""
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        time.sleep(wait)
        return False
    except OSError:
        pass
    return True


def _owner(descriptor: int) -> str:
    return os.pread(descriptor, 400, 0).decode(errors="replace").strip() or "another process"
