"""What a run warns of: shown at once, and kept until the journal can take it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from tune.core.credentials import without_secrets


class Notices:
    """The `notify` that checks, plug-ins, executors and loggers are handed. Any thread may call it."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self.show = show
        self.unrecorded: deque[str] = deque()
        self._seen: set[str] = set()

    def __call__(self, text: str) -> None:
        if text not in self._seen:
            self._seen.add(text)
            self.show(without_secrets(text))
            self.unrecorded.append(text)
