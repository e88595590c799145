"""Reads a number as programs write it, and nothing that could mean another."""

from __future__ import annotations

import re
from typing import NamedTuple

UNITS = (
    *("%", "ns", "us", "\N{MICRO SIGN}s", "\N{GREEK SMALL LETTER MU}s", "ms", "s", "sec", "min", "h"),
    *("seconds", "minutes", "hours", "B", "kB", "KB", "MB", "GB", "TB", "KiB", "MiB", "GiB", "TiB"),
)

_MINUS = "\N{MINUS SIGN}\N{EN DASH}"
_GROUPING = "'\N{RIGHT SINGLE QUOTATION MARK}_\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻⁺"
_TIMES = "\N{MULTIPLICATION SIGN}x*·"
_PLAIN = str.maketrans(f"{_MINUS}{_RAISED}", "--0123456789-+", f"{_GROUPING},")
_SIGN = rf"[-+{_MINUS}]?"
# `98,765` alone could have a decimal comma.
_GROUPED = rf"[1-9]\d{{0,2}}(?:(?:,\d{{3}}){{2,}}|,\d{{3}}(?=\.\d)|(?:[{_GROUPING}]\d{{3}})+)"
_NUMBER = re.compile(
    rf"""
    ["']?
    (?:(?:\w+\.)?(?i:tensor|(?:device)?array|u?int\d*|float\d*|decimal|some|variable)\(["']?)?
    (?P<bracket>[\[(]+\ *)?
    (?>
        (?P<word>{_SIGN}(?i:nan|inf(?:inity)?|∞))
      | (?P<digits>{_SIGN}(?:(?:{_GROUPED}|\d+)(?P<point>\.\d*)?|\.\d+))
        (?:[eE](?P<power>{_SIGN}\d+)
          | (?(point)[dDf](?P<typed>{_SIGN}\d+)|(?!))  # Fortran and Julia
          | \ ?[{_TIMES}]\ ?10(?:(?:\^|\*\*)(?P<caret>{_SIGN}\d+)|(?P<raised>[{_RAISED}]+)))?
    )
    (?(bracket)(?=\ *[\])]))
    """,
    re.VERBOSE,
)
# With one of these after it, the number is only a part of the value.
_MORE = re.compile(
    rf"""
    [\w\#^]
    | [.,:/{_GROUPING}{_MINUS}-]\d
    | \+[\d.]+[ij]\b
    | \ *(?:[-=]>\ *-?|→\ *-?|[{_TIMES}]\ ?|[eE][-+])\d
    | \ (?:[kKMG]|thousand|million|billion)\b(?!\s*[=:])
    """,
    re.VERBOSE,
)
_SPACED_THOUSANDS = re.compile(rf"{_SIGN}\d{{1,3}} \d{{3}}(?![\d/:%])")
_UNIT = re.compile(rf" ?(%)| (?!min [a-z])({'|'.join(UNITS[1:])})(?![\w/-]|\s*[=:])")


class Number(NamedTuple):
    """A number in a line, with the unit that follows it, if any."""

    value: int | float
    unit: str
    end: int
    """Where the text goes on after it."""


def number_at(text: str, start: int = 0) -> Number | None:
    """None if no number begins there, or if it is part of something longer, such as `3/10` or `1.2k`."""
    found = _NUMBER.match(text, start)
    if not found or _MORE.match(text, found.end()):
        return None
    if found["word"]:
        return Number(float(found["word"].translate(_PLAIN).replace("∞", "inf")), "", found.end())
    if _SPACED_THOUSANDS.match(text, found.start("digits")):
        return None
    power = found["power"] or found["typed"] or found["caret"] or found["raised"]
    written = (f"{found['digits']}e{power}" if power else found["digits"]).translate(_PLAIN)
    try:
        value = float(written) if power or "." in written else int(written)
    except ValueError:  # It has more digits than Python reads.
        return None
    unit = _UNIT.match(text, found.end())
    return Number(value, unit[1] or unit[2], unit.end()) if unit else Number(value, "", found.end())


def lone_number(text: str) -> Number | None:
    """The number, if `text` has nothing else but the punctuation around it."""
    number = number_at(text := text.strip())
    return number if number and not text[number.end :].strip("\"')],;") else None
