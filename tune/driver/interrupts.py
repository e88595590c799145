"""Ctrl-C, SIGTERM and SIGHUP: the first asks the run to stop, the second ends it at once."""

from __future__ import annotations

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class _CtrlC(KeyboardInterrupt, SystemExit):
    """Can be caught as any Ctrl-C can. If it is not, the process ends with 130 and no traceback."""

    def __init__(self) -> None:
        SystemExit.__init__(self, 128 + signal.SIGINT)


class Interrupts:
    """One of these can serve several runs in other threads."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._listeners: list[Callable[[], None]] = []

    @contextmanager
    def caught(self) -> Iterator[None]:
        """Raises the received signal's exception once the block has stopped cleanly."""
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:  # Not under nohup.
            numbers.append(signal.SIGHUP)
        is_main = threading.current_thread() is threading.main_thread()
        previous = {number: signal.signal(number, self._receive) for number in numbers if is_main}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self.received is not None:
            raise _exception_for(self.received)

    @contextmanager
    def listening(self, listener: Callable[[], None]) -> Iterator[None]:
        """Meanwhile, calls the listener from the signal's handler. It also hears of one that came before."""
        self._listeners.append(listener)
        try:
            if self.received is not None:
                listener()
            yield
        finally:
            self._listeners.remove(listener)

    def sleep(self, seconds: float) -> None:
        """For a wait before the run has begun, which a signal ends."""
        time.sleep(seconds)
        if self.received is not None:
            raise _exception_for(self.received)

    def _receive(self, number: int, _frame: object) -> None:
        if self.received is not None and number == signal.SIGINT:
            raise _exception_for(number)
        self.received = self.received or number
        for listener in list(self._listeners):
            listener()


def _exception_for(number: int) -> BaseException:
    if number != signal.SIGINT:
        return SystemExit(128 + number)
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return KeyboardInterrupt() if shell is not None or hasattr(sys, "ps1") else _CtrlC()
