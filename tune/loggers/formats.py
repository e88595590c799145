"""A trial's `params.json`, `result.json` and `progress.csv`."""

from __future__ import annotations

import csv
import functools
import math
import os
import re
from collections.abc import Callable
from typing import Any, ClassVar

import msgspec

from tune.core import events as ev
from tune.loggers.parameters import Parameters
from tune.space.values import flatten
from tune.storage.reader import TrialEvents
from tune.views.text import json_ready, spreadsheet_cell

_LONGEST_REPEATED = 10_000
_NEEDS_QUOTES = re.compile(r'[,"\r\n]')
_NUMBERS = frozenset({int, float})
_encode = msgspec.json.Encoder().encode


class TrialWriter(msgspec.Struct):
    """Writes one format for one trial. It holds no file open, so thousands of trials cost no handles."""

    FILES: ClassVar[re.Pattern[str]]
    """Matches the names of the files that it writes."""

    folder: str
    parameters: Parameters

    def write(self, events: TrialEvents) -> None:
        """Adds the trial's next events to the files. What fails to be written is not tried again."""

    def _put(self, name: str, data: bytes, *, append: bool = True) -> None:
        """In as few system calls as can be, since every trial pays for them."""
        flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if append else os.O_TRUNC)
        try:
            descriptor = os.open(f"{self.folder}/{name}", flags, 0o666)
        except FileNotFoundError:
            os.makedirs(self.folder, exist_ok=True)
            descriptor = os.open(f"{self.folder}/{name}", flags, 0o666)
        try:
            while data:
                data = data[os.write(descriptor, data) :]
        finally:
            os.close(descriptor)


class JsonWriter(TrialWriter):
    """The config, and a line for each result."""

    FILES = re.compile(r"(params|result)\.json")

    _config: dict[str, Any] | None = None
    _config_json: msgspec.Raw = msgspec.field(default_factory=msgspec.Raw)

    def write(self, events: TrialEvents) -> None:
        new_config = b""
        lines = []
        for event, trial in events:
            if trial.config is not self._config:
                self._config = trial.config
                new_config = _to_json(trial.config)
                is_short = len(new_config) <= _LONGEST_REPEATED
                self._config_json = msgspec.Raw(new_config if is_short else _to_json(_abridged(trial.config)))
            if type(event) is ev.Reported:
                try:
                    lines.append(_encode({**trial.progress.last, "config": self._config_json}))
                except (TypeError, ValueError):
                    lines.append(_to_json(trial.progress.last))
        if new_config:
            self._put("params.json", msgspec.json.format(new_config) + b"\n", append=False)
        if lines:
            self._put("result.json", b"\n".join(lines) + b"\n")


def _abridged(value: Any) -> Any:
    """For the copy of the config on every line."""
    if isinstance(value, dict) and len(value) < 1000:
        return {key: _abridged(item) for key, item in value.items()}
    return value if len(_to_json(value)) <= _LONGEST_REPEATED // 10 else "(see params.json)"


def _to_json(value: Any) -> bytes:
    return _encode(json_ready(value))


class CsvWriter(TrialWriter):
    """A row for each result. The file is written anew when a column appears."""

    _FILE = "progress.csv"
    FILES = re.compile(re.escape(_FILE))

    _columns: dict[str, Any] = msgspec.field(default_factory=dict)
    """Its keys are the file's, in order."""

    def write(self, events: TrialEvents) -> None:
        columns = dict(self._columns)
        rows = []
        for event, trial in events:
            if type(event) is ev.Reported:
                row = dict(trial.progress.last)
                del row["config"]
                rows.append(flatten(row) if dict in map(type, event.metrics.values()) else row)
                columns.update(rows[-1])
        if not rows:
            return
        lines = _lines([[row.get(name) for row in rows] for name in columns])
        if not self._columns:
            self._put(self._FILE, _header(*columns) + lines, append=False)
        elif len(columns) == len(self._columns):
            self._put(self._FILE, lines)
        else:
            data = b"".join([_header(*columns), *self._lines_so_far(len(columns)), lines])
            self._put(f"{self._FILE}.partial", data, append=False)
            os.replace(f"{self.folder}/{self._FILE}.partial", f"{self.folder}/{self._FILE}")
        self._columns = columns

    def _lines_so_far(self, width: int) -> list[bytes]:
        """Without the header, and filled up with empty cells."""
        usual_limit = csv.field_size_limit(1 << 30)
        try:
            with open(f"{self.folder}/{self._FILE}", encoding="utf-8", newline="") as file:
                rows = list(csv.reader(file))[1:]
        except FileNotFoundError:
            return []
        finally:
            csv.field_size_limit(usual_limit)
        return [b",".join(map(_quoted, row + [""] * (width - len(row)))) + b"\r\n" for row in rows]


@functools.lru_cache(maxsize=1)
def _header(*names: str) -> bytes:
    return b",".join(map(_cell, names)) + b"\r\n"


def _lines(columns: list[list[Any]]) -> bytes:
    """As the csv module would write them, which takes three times as long, mostly over the floats."""
    return b"\r\n".join(map(b",".join, zip(*map(_cells, columns), strict=True))) + b"\r\n"


def _cells(column: list[Any]) -> list[bytes]:
    if _NUMBERS.issuperset(map(type, column)) and b"null" not in (numbers := _encode(column)):
        return numbers[1:-1].split(b",")
    return [_CELLS.get(type(value), _cell)(value) for value in column]


def _cell(value: Any) -> bytes:
    shown = spreadsheet_cell(value)
    return b"" if shown is None else _quoted(str(shown))


def _quoted(text: str) -> bytes:
    quoted = '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text
    return quoted.encode(errors="backslashreplace")


_repeated_cell = functools.lru_cache(maxsize=256, typed=True)(_cell)
"""Ids and host names come again in every row."""

_CELLS: dict[type, Callable[[Any], bytes]] = {
    float: lambda value: _encode(value) if math.isfinite(value) else b"%r" % value,
    int: _encode,
    **dict.fromkeys((str, bool, type(None)), _repeated_cell),
}
