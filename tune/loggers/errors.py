"""Trials' errors, in short and by cause."""

from __future__ import annotations

import re

_PLACE = re.compile(r'  File "[^"\n]*", line \d+')
# An exit code is a cause. An address and a temporary file's name are numbers in all but spelling.
_NUMBER = re.compile(
    r"0x[0-9a-f]+|\btmp\w{8}\b|(?<!code )(?<!\d)-?(?:\d[\d.,]*(?:e[-+]?\d+)?|\binf\b|\bnan\b)"
)
_SET = re.compile(r"\{([^{}]*)\}")
_LONGEST_HEADLINE = 400


def error_headline(error: str) -> str:
    """The exception's type, with the first line of its message that says something."""
    _, (first, *others) = _place_and_message(error)
    is_open = first.rstrip().endswith(":") and others
    return (f"{first.rstrip()} {others[0].strip()}" if is_open else first)[:_LONGEST_HEADLINE]


def error_kind(error: str) -> str:
    """What errors share when they come from one place, and differ only in their numbers."""
    place, message = _place_and_message(error)
    words = _NUMBER.sub("#", "\n".join(message))
    # Each process prints a set in an order of its own.
    return place + _SET.sub(lambda match: str(sorted(match[1].split(", "))), words)


def _place_and_message(error: str) -> tuple[str, list[str]]:
    """The innermost frame and the lines after it. For an error without frames, its last line."""
    lines = [line for line in error.splitlines() if line.strip()] or [""]
    for index in reversed(range(len(lines))):
        if place := _PLACE.match(lines[index]):
            rest = lines[index:]
            start = next((at for at, line in enumerate(rest) if not line.startswith(" ")), len(rest) - 1)
            return place[0], rest[start:]
    return "", lines[-1:]
