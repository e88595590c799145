"""One attempt of all ranks: passes on what rank 0 says, answers the others, and ends them together."""

from __future__ import annotations

import math
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from tune.core.messages import Exited, Finished, Reply, Report, Saved, Task
from tune.worker.parallel.failures import cause_among
from tune.worker.parallel.pace import GO_ON, STOP, Call, Kind, Pace
from tune.worker.parallel.rank import PING, Rank
from tune.worker.process import TOLD_TO_END

PING_EVERY_S = 1.0
_MOST_UNANSWERED_PINGS = 10
_MOST_PINGS = 600
"""PyTorch gives a collective operation on GPUs as long."""
_TO_REACH_A_STOP_S = 5.0
_TO_FAIL_ALONE_S = 2.0
"""The rank that caused a failure may still be on its way out, and a signal would hide its error."""
_TO_UNWIND_S = 6.0
"""More than a command's program gets."""


class JointAttempt:
    """Its supervisor says what has happened, and then calls `advance`. `send` leads to the runner."""

    def __init__(self, task: Task, ranks: Sequence[Rank], send: Callable[[Report | Saved], None]) -> None:
        self.task = task
        self._ranks = ranks
        self._first = ranks[0]
        self._send = send
        self._pace = Pace(len(ranks))
        self._kind = Kind.FUNCTION
        self._ends: dict[Rank, Finished] = {}
        self._failures: list[tuple[int, Finished]] = []
        self._stopped: set[Rank] = set()
        """Those that have been given the runner's last reply."""
        self._signalled: set[Rank] = set()
        self._signal_at = {signal.SIGTERM: math.inf, signal.SIGKILL: math.inf}
        self._is_reply_due = self._is_terminated = False
        self._saved: Saved | None = None
        """A class's checkpoint from rank 0, while it waits for the other ranks' files."""
        self._other_folders: list[str] = []
        self._returned: Report | None = None
        """What rank 0's function has returned. It counts only if the other ranks end well too."""
        self._restart_pings()

    def hear(self, rank: Rank, call: Call) -> None:
        """A rank's message."""
        message = call.message
        self._kind = call.kind
        is_part = isinstance(message, Saved) and call.kind is Kind.CLASS
        if rank is not self._first and message.staged:
            self._other_folders.append(message.staged)
            if not is_part:
                shutil.rmtree(self._other_folders.pop(), ignore_errors=True)
        if self._failures or self._is_terminated:
            rank.send(STOP)
        elif isinstance(message, Report) and message.is_last:
            self._returned = message if rank is self._first else self._returned
            rank.send(GO_ON)
        elif rank is not self._first:
            self._pace.hear(rank.number)
        elif isinstance(message, Saved) and is_part:
            self._saved = message
        else:
            self._pass_on(message)

    def _pass_on(self, message: Report | Saved) -> None:
        self._is_reply_due = True
        self._send(message)

    def hear_reply(self, reply: Reply) -> None:
        """The runner's."""
        self._is_reply_due = False
        self._pace.answer(reply)
        self._reply(self._first, reply)
        self._restart_pings()
        if reply == STOP:
            self._signal_in(0 if self._kind is Kind.COMMAND else _TO_REACH_A_STOP_S, signal.SIGTERM)

    def _reply(self, rank: Rank, reply: Reply) -> None:
        if reply == STOP:
            self._stopped.add(rank)
        if rank not in self._ends:
            rank.send(reply)

    def hear_end(self, rank: Rank, finished: Finished) -> None:
        """A rank has finished, or has died. Only its first end counts."""
        if rank in self._ends:
            return
        self._ends[rank] = finished
        if rank is self._first:
            self._pace.end()
        if finished.exited.error is None or rank in self._signalled:
            return
        # After a stop, a rank that has gone on to its next step finds the others gone, and they miss it.
        if self._first in self._stopped and (
            rank is not self._first or len(self._stopped) < len(self._ranks)
        ):
            return
        self._failures.append((rank.number, finished))
        self._give_up(_TO_FAIL_ALONE_S)

    def hear_ping(self) -> None:
        """Rank 0 has answered one."""
        self._unanswered_pings = 0

    def terminate(self) -> None:
        """For a SIGTERM to the supervisor."""
        self._is_terminated = True
        self._give_up(0)

    def _give_up(self, after_s: float) -> None:
        self._pace.end()
        if self._saved is not None:
            self._saved = None
            self._first.send(STOP)
        self._signal_in(after_s, signal.SIGTERM)
        self._signal_in(after_s + _TO_UNWIND_S, signal.SIGKILL)

    def _signal_in(self, seconds: float, number: signal.Signals) -> None:
        self._signal_at[number] = min(self._signal_at[number], time.monotonic() + seconds)

    def advance(self) -> Finished | None:
        """Does what is due. Returns how the attempt ended, once it has."""
        self._ping_if_due()
        for number, reply in self._pace.due().items():
            self._reply(self._ranks[number], reply)
        self._send_signals()
        if self._saved and all(self._ranks[number] in self._ends for number in self._pace.behind()):
            while self._other_folders:
                _add_missing_files(self._other_folders.pop(), self._saved.staged)
            self._pass_on(self._saved)
            self._saved = None
        return self._outcome() if len(self._ends) == len(self._ranks) else None

    def _send_signals(self) -> None:
        for number, due_at in self._signal_at.items():
            if due_at <= time.monotonic():
                self._signal_at[number] = math.inf
                # After a mere stop, those that were told have the executor's time to unwind.
                spared = () if self._failures or self._is_terminated else self._stopped
                for rank in set(self._ranks).difference(self._ends, spared):
                    self._signalled.add(rank)
                    rank.signal(number)

    def _restart_pings(self) -> None:
        self._pings = self._unanswered_pings = 0
        self._ping_at = time.monotonic() + PING_EVERY_S

    def _ping_if_due(self) -> None:
        """A rank that reports more often than rank 0 waits for it, while rank 0 waits in a collective.

        Time alone cannot tell that from a long validation on rank 0. But a collective runs no Python.
        """
        if not self._pace.waiting or self._is_reply_due or self._kind is not Kind.FUNCTION:
            self._restart_pings()
        elif self._unanswered_pings >= _MOST_UNANSWERED_PINGS or self._pings >= _MOST_PINGS:
            self._restart_pings()
            for number in self._pace.let_go():
                with suppress(OSError):
                    print(
                        f"tune: Rank {number} seems to report more often than rank 0, so it no longer waits "
                        "for it, and may stop at another step. Call tune.report equally often in all ranks.",
                        file=sys.stderr,
                    )
        elif time.monotonic() >= self._ping_at:
            self._ping_at = time.monotonic() + PING_EVERY_S
            self._pings += 1
            self._unanswered_pings += 1
            self._first.signal(PING)

    def _outcome(self) -> Finished | None:
        if self._failures:
            cause = cause_among(self._failures, self.task, len(self._ranks))
            return Finished(cause.exited, cause.had_sigterm, False, [])
        is_open = self._is_reply_due or self._returned is not None
        if self._is_terminated and (is_open or not all(end.exited.returned for end in self._ends.values())):
            return Finished(Exited(TOLD_TO_END), True, False, [])
        if self._returned is not None:
            self._pass_on(self._returned)
            self._returned = None
        if is_open:
            return None
        exited = Exited() if self._first in self._stopped else self._ends[self._first].exited
        stays = not self._is_terminated and all(end.stays for end in self._ends.values())
        return Finished(exited, False, stays and not self._signalled, [])


def _add_missing_files(source: str, target: str) -> None:
    """Ranks may each save a shard. Of a file that several have, the first is kept. It follows no link."""
    os.makedirs(target, exist_ok=True)
    for entry in list(os.scandir(source)):
        place = os.path.join(target, entry.name)
        if not os.path.lexists(place):
            os.rename(entry.path, place)
        elif entry.is_dir(follow_symlinks=False) and os.path.isdir(place) and not os.path.islink(place):
            _add_missing_files(entry.path, place)
    shutil.rmtree(source, ignore_errors=True)
