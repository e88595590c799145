"""Where the driver's slow work is done: at once, or on side threads so that no trial waits for it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from queue import SimpleQueue

from tune.runner.stimuli import Stimulus

Call = Callable[[], Stimulus | None]
Deliver = Callable[[Stimulus | BaseException], None]


class Background:
    """Makes each call at once, which keeps a simulation or an inline run repeatable.

    What a call returns goes to `deliver`.
    """

    def __init__(self, deliver: Deliver) -> None:
        self._deliver = deliver

    def submit(self, lane: str, call: Call) -> None:
        """Calls in the same lane are made one after another, in order."""
        if (stimulus := call()) is not None:
            self._deliver(stimulus)

    def finish(self) -> None:
        """Waits for the calls so far."""

    def abandon(self) -> None:
        """Drops the calls that have not begun."""


class SideThreads(Background):
    """Gives each lane a thread, for as long as it has calls. The first error ends all lanes.

    Args:
        deliver: Takes a call's stimulus or error, on the call's thread.
        keeps_threads: Whether a thread waits for more calls, for a library that is tied to one thread.
    """

    def __init__(self, deliver: Deliver, *, keeps_threads: bool = False) -> None:
        super().__init__(deliver)
        self._keeps_threads = keeps_threads
        self._lanes: dict[str, tuple[SimpleQueue[Call | None], threading.Thread]] = {}
        self._lock = threading.Lock()
        self._is_abandoned = False

    def submit(self, lane: str, call: Call) -> None:
        with self._lock:
            if lane not in self._lanes:
                calls: SimpleQueue[Call | None] = SimpleQueue()
                thread = threading.Thread(
                    target=self._serve, args=(lane, calls), name=f"tune-{lane}", daemon=True
                )
                self._lanes[lane] = (calls, thread)
                thread.start()
            self._lanes[lane][0].put(call)

    def _serve(self, lane: str, calls: SimpleQueue[Call | None]) -> None:
        try:
            while (call := calls.get()) is not None and not self._is_abandoned:
                super().submit(lane, call)
                with self._lock:
                    if calls.empty() and not self._keeps_threads:
                        del self._lanes[lane]
                        return
        except BaseException as error:
            self._is_abandoned = True
            self._deliver(error)

    def finish(self) -> None:
        for thread in self._close_lanes():
            thread.join()

    def abandon(self) -> None:
        self._is_abandoned = True
        self._close_lanes()

    def _close_lanes(self) -> list[threading.Thread]:
        with self._lock:
            lanes = list(self._lanes.values())
            self._lanes.clear()
            for calls, _ in lanes:
                calls.put(None)
        return [thread for _, thread in lanes]
