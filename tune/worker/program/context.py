"""What a program's earlier lines say about the next: it is quoted code, or it stands under a heading."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

DATA = r"(?i:train(?:ing)?|val|valid(?:ation|ating)?|dev|test(?:ing)?|eval(?:uation|uating)?|holdout)"
"""A word for the data that a value was measured on."""

_WARNING = re.compile(r"\.py:\d+: \w*Warning: ")
_FRAME = re.compile(r'([ |]*)File ".*", line \d+')
_EXCEPTION = re.compile(r"[\w.]*(?:Error|Exception): ")

_HEADING = re.compile(
    rf"(?<![\w:./-])({DATA})(?i: (?:set|results?|metrics|scores?|summary|(?:epoch )?[\d/]+))*"
    r"(?: ?:|:? ?[-=*#]{2,})$"
)
_COUNTER = re.compile(r"(?i)\b(?:epoch|step|iter(?:ation)?|round)\W{0,3}\d")


@dataclass
class Quotes:
    """Python's warnings and tracebacks show lines of code, such as `loss = 0.5 * error`."""

    _is_in_warning: bool = False
    _under_frame: str | None = None

    def removed_from(self, text: str) -> str:
        """What is left of the next line."""
        if not text:
            return text
        if warning := _WARNING.search(text):
            self._is_in_warning = True
            return text[: warning.start()]
        if frame := _FRAME.match(text):
            self._is_in_warning = False
            self._under_frame = f"{frame[1]} "
            return ""
        if self._under_frame and text.startswith(self._under_frame):
            return ""
        ends_traceback = self._under_frame and _EXCEPTION.match(text)
        self._under_frame = None
        if self._is_in_warning and _indent(text) == 2:  # The message before it may have several lines.
            self._is_in_warning = False
            return ""
        return "" if ends_traceback else text

    def end(self) -> None:
        """The program's own lines have gone on, so a warning's code is not to come."""
        self._is_in_warning = False


@dataclass
class Heading:
    """A line such as `Validation:` or `=== Test ===`, which labels the values beneath it."""

    data: str
    _indent: int | None = None
    _names: set[str] = field(default_factory=set)

    def covers(self, text: str, names: set[str]) -> bool:
        """Whether the next line, which has values of these names, still stands beneath it."""
        self._indent = _indent(text) if self._indent is None else self._indent
        # An evaluation gives each name once, so a second value is the training loop's again.
        repeats = names & self._names and not self.data.lower().startswith("train")
        self._names |= names
        return not (repeats or _indent(text) < self._indent or _COUNTER.search(text))


def heading_over(text: str, names: set[str], earlier: Heading | None) -> Heading | None:
    """The heading that holds once a line with values of these names is read."""
    if not names and (found := _HEADING.search(text[-100:])):
        return Heading(found[1])
    return earlier if earlier and (not text or earlier.covers(text, names)) else None


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip())
