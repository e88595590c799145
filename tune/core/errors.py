"""Errors whose message is meant for the user, and help with writing them."""

from __future__ import annotations

import os
import sys
import traceback
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

_NOT_THE_USERS = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<string>",
    contextmanager.__code__.co_filename,
)


class TuneError(Exception):
    """A run could not start, could not go on, or had trials that failed.

    If the cause is failed trials, the attribute `analysis` has the results.
    """

    def __init__(self, *args: object, option: str | None = None, in_a_file: str | None = None) -> None:
        """For an experiment file, `option` finds the line, and `in_a_file` replaces advice about Python."""
        super().__init__(*args)
        self.option = option
        self.in_a_file = in_a_file


class ConfigError(TuneError, ValueError):
    """A setting is wrong. This is also a `TuneError` and a `ValueError`."""


class UnknownOptionError(ConfigError, TypeError):
    """A setting's name is wrong. It is a TypeError too, as for any unknown keyword."""


class MissingLibraryError(ConfigError, ImportError):
    """An optional library is not installed. `needing` raises it."""


class FatalTrialError(TuneError):
    """Raised in a trial, for a mistake that every trial would repeat. It ends the run, with no retry."""


class NoMetricError(TuneError):
    """Raised in a trial that has come to its end without the metric. It is not retried."""


@contextmanager
def about(option: str) -> Iterator[None]:
    """Marks an error from the block, or from the function that this decorates, as being about an option."""
    try:
        yield
    except TuneError as error:
        error.option = option
        raise


@contextmanager
def needing(user: str, library: str, requirement: str) -> Iterator[None]:
    """Around the imports of an optional library. `user` begins a sentence, and `requirement` is for pip."""
    try:
        yield
    except ImportError as error:
        raise MissingLibraryError(
            f"{user} needs {library} ({error}). Install it with: pip install {requirement}"
        ) from error


def first_few(items: Sequence[object], most: int) -> str:
    """With commas between them, and dots in place of the rest."""
    return ", ".join(map(str, items[:most])) + (", ..." if len(items) > most else "")


def did_you_mean(word: object, valid: Iterable[object]) -> str:
    """A sentence, with a leading space, that names the nearest valid word or else lists them."""
    names = sorted({str(name) for name in valid})
    return near_miss_hint(word, names) or (f" Choose from: {first_few(names, 50)}." if names else "")


def near_miss_hint(word: object, valid: Iterable[object]) -> str:
    """As `did_you_mean`, but empty unless a valid word is close."""
    import difflib

    names = {str(name).lower(): str(name) for name in valid}
    close = difflib.get_close_matches(str(word).lower(), names, n=1)
    return f" Did you mean {names[close[0]]!r}?" if close else ""


def warn_at_users_line(message: str, category: type[Warning] = UserWarning) -> None:
    """Gives one of Python's warnings, however many of our calls lie between the user's and this one."""
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    level = next((level for level, file in enumerate(files, 1) if not file.startswith(_NOT_THE_USERS)), 1)
    warnings.warn(message, category, stacklevel=level)
