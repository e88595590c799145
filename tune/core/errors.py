"""Errors whose message is meant for the user, and help with writing them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class TuneError(Exception):
    """A run could not start, could not go on, or had trials that failed."""


class ConfigError(TuneError, ValueError):
    """A setting is wrong."""


class UnknownOptionError(ConfigError, TypeError):
    """A setting's name is wrong. It is a TypeError too, as for any unknown keyword."""


class FatalTrialError(TuneError):
    """Raised in a trial, for a mistake that every trial would repeat. It ends the run, with no retry."""


class NoMetricError(TuneError):
    """Raised in a trial that has come to its end without the metric. It is not retried."""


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
