"""Help with a misspelt word, where a list of all the valid ones would be none."""

from __future__ import annotations

from collections.abc import Iterable

from tune.core.errors import did_you_mean


def near_miss_hint(word: object, valid: Iterable[object]) -> str:
    """As `did_you_mean`, but empty unless a valid word is close."""
    hint = did_you_mean(word, valid)
    return hint if hint.startswith(" Did you mean") else ""
