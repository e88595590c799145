"""Calls the searcher: directly, or on a side thread so that reports never wait for a model's fit."""

from __future__ import annotations

import queue
import sys
import threading
from collections.abc import Callable
from functools import partial

from tune.core.events import Event
from tune.core.searcher import NoSuggestion, SearchAlgorithm, Suggestion
from tune.core.trial import Trial

_SWITCH_INTERVAL_S = 0.0005


class Suggestions:
    def __init__(self, searcher: SearchAlgorithm) -> None:
        self._searcher = searcher

    def observe(self, event: Event, trial: Trial | None) -> None:
        self._searcher.observe(event, trial)

    def take(self, number: int) -> Suggestion | NoSuggestion | None:
        """None while the searcher is thinking; `wake` is called when it has an answer."""
        return self._searcher.propose(number)

    def close(self, *, wait: bool) -> None:
        pass


class ThreadedSuggestions(Suggestions):
    def __init__(self, searcher: SearchAlgorithm, wake: Callable[[], None]) -> None:
        super().__init__(searcher)
        self._wake = wake
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._answer: Suggestion | NoSuggestion | None = None
        self._error: BaseException | None = None
        self._is_asked = self._has_news = self._is_abandoned = False
        self._thread = threading.Thread(target=self._serve, name="tune-searcher", daemon=True)
        self._thread.start()

    def observe(self, event: Event, trial: Trial | None) -> None:
        self._raise_its_error()
        self._has_news = True
        self._calls.put(partial(self._searcher.observe, event, trial))

    def take(self, number: int) -> Suggestion | NoSuggestion | None:
        self._raise_its_error()
        if (answer := self._answer) is not None:
            self._answer, self._is_asked = None, False
            if answer is not NoSuggestion.NOT_NOW or not self._has_news:
                return answer
        if not self._is_asked:
            self._is_asked, self._has_news = True, False
            self._calls.put(partial(self._propose, number))
        return None

    def _propose(self, number: int) -> None:
        # A fit in pure Python would otherwise hold the interpreter for 5 ms at each of the runner's calls.
        usual = sys.getswitchinterval()
        sys.setswitchinterval(min(usual, _SWITCH_INTERVAL_S))
        try:
            self._answer = self._searcher.propose(number)
        finally:
            if usual > _SWITCH_INTERVAL_S:
                sys.setswitchinterval(usual)
        self._wake()

    def _serve(self) -> None:
        try:
            while (call := self._calls.get()) is not None and not self._is_abandoned:
                call()
        except BaseException as error:
            self._error = error
            self._wake()

    def _raise_its_error(self) -> None:
        if self._error is not None:
            raise self._error

    def close(self, *, wait: bool) -> None:
        self._is_abandoned = not wait
        self._calls.put(None)
        if wait:
            self._thread.join()
            self._raise_its_error()
