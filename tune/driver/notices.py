"""What a run warns of: shown at once, and kept until the journal can take it."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from tune.core.credentials import without_secrets

_TRACEBACK = "\nTraceback (most recent call last):"


class Notices:
    """The `notify` that checks, plug-ins, executors and loggers are handed. Any thread may call it."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._seen: set[str] = set()
        self.unrecorded: deque[str] = deque()

    def __call__(self, text: str) -> None:
        self._show(text)
        # All may read a journal, and a callback's traceback can quote its webhook or its key.
        kept = without_secrets(text.partition(_TRACEBACK)[0])
        if kept not in self._seen:
            self._seen.add(kept)
            self.unrecorded.append(kept)

    def show(self, text: str) -> None:
        """Shows a notice that has just been journalled, unless it came by way of this object."""
        if text not in self._seen:
            self._show(text)
