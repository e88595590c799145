"""What a run warns of: shown at once, and kept until the journal can take it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable


class Notices:
    """The `notify` that checks, plug-ins, executors and loggers are handed. Any thread may call it."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self.show = show
        self.unrecorded: deque[str] = deque()

    def __call__(self, text: str) -> None:
        self.show(text)
