"""All of a run's loggers as one, whose faults never end the run."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tune.core.events import Event
from tune.core.logger import Logger
from tune.core.trial import Trial
from tune.storage.claims import ClaimLostError


class LoggerGroup(Logger):
    """Passes each call on to every logger. A logger's error becomes a notice."""

    def __init__(self, loggers: Sequence[Logger], notify: Callable[[str], None]) -> None:
        self._loggers = loggers
        self._notify = notify

    def observe(self, event: Event, trial: Trial | None) -> None:
        for logger in self._loggers:  # Not through `_each`, as every result comes this way.
            try:
                logger.observe(event, trial)
            except Exception as error:
                self._note_fault(logger, error)

    def tick(self, now: float) -> None:
        self._each(lambda logger: logger.tick(now))

    def needs(self, checkpoint: str) -> bool:
        return any(logger.needs(checkpoint) for logger in self._loggers)

    def close(self) -> None:
        self._each(lambda logger: logger.close())

    def abandon(self) -> None:
        self._each(lambda logger: logger.abandon())

    def _each(self, call: Callable[[Logger], None]) -> None:
        for logger in self._loggers:
            try:
                call(logger)
            except Exception as error:
                self._note_fault(logger, error)

    def _note_fault(self, logger: Logger, error: Exception) -> None:
        if isinstance(error, ClaimLostError):
            raise error
        self._notify(f"{type(logger).__name__} failed with {type(error).__name__}: {error}. The run goes on.")
