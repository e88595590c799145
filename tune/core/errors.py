"""Errors whose message is meant for the user, and help with writing them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class TuneError(Exception):
    """A run could not start, could not go on, or had trials that failed."""

    def __init__(self, *args: object, option: str | None = None, in_a_file: str | None = None) -> None:
        """For an experiment file, `option` finds the line, and `in_a_file` replaces advice about Python."""
        super().__init__(*args)
        self.option = option
        self.in_a_file = in_a_file


class ConfigError(TuneError, ValueError):
    """A setting is wrong."""


class UnknownOptionError(ConfigError, TypeError):
    """A setting's name is wrong. It is a TypeError too, as for any unknown keyword."""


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


def did_you_mean(word: object, valid: Iterable[object]) -> str:
    """A sentence, with a leading space, that names the nearest valid word or else lists them."""
    names = {str(name).lower(): str(name) for name in valid}
    if close := difflib.get_close_matches(str(word).lower(), names, n=1):
        return f" Did you mean {names[close[0]]!r}?"
    listed = sorted(names.values())
    return f" Choose from: {', '.join(listed[:50])}{', ...' if len(listed) > 50 else ''}." if listed else ""


def near_miss_hint(word: object, valid: Iterable[object]) -> str:
    """As `did_you_mean`, but empty unless a valid word is close."""
    hint = did_you_mean(word, valid)
    return hint if hint.startswith(" Did you mean") else ""
