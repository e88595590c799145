"""A trial's `params.json`, `result.json` and `progress.csv`."""

from __future__ import annotations

import csv
import functools
import io
import os
import re
from typing import Any, ClassVar

import msgspec

from tune.core import events as ev
from tune.core.trial import Trial
from tune.loggers.parameters import Parameters
from tune.space.values import flatten
from tune.views.text import json_ready, spreadsheet_cell

_LONGEST_REPEATED = 10_000
_NUMBERS = frozenset({bool, int, float})
_encoder = msgspec.json.Encoder()
_text_cell = functools.lru_cache(maxsize=256)(spreadsheet_cell)
"""Column names, ids and host names come again in every row."""


class TrialWriter(msgspec.Struct):
    """Writes one format for one trial. It holds no file open, so thousands of trials cost no handles."""

    FILES: ClassVar[re.Pattern[str]]
    """Matches the names of the files that it writes."""

    folder: str
    parameters: Parameters

    def add(self, event: ev.TrialEvent, trial: Trial) -> None:
        """Holds what the event adds to the files, until `flush`."""

    def flush(self) -> None:
        """What fails to be written is not tried again."""

    def write(self, name: str, data: bytes, *, append: bool = True) -> None:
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
    _unwritten_config: bytes = b""
    _lines: list[bytes] = msgspec.field(default_factory=list)

    def add(self, event: ev.TrialEvent, trial: Trial) -> None:
        if trial.config is not self._config:
            self._config = trial.config
            whole = self._unwritten_config = _to_json(trial.config)
            is_short = len(whole) <= _LONGEST_REPEATED
            self._config_json = msgspec.Raw(whole if is_short else _to_json(_abridged(trial.config)))
        if isinstance(event, ev.Reported):
            try:
                self._lines.append(_encoder.encode({**trial.last_result, "config": self._config_json}))
            except (TypeError, ValueError):
                self._lines.append(_to_json(trial.last_result))

    def flush(self) -> None:
        lines = self._lines
        self._lines = []
        if config := self._unwritten_config:
            self._unwritten_config = b""
            self.write("params.json", msgspec.json.format(config) + b"\n", append=False)
        if lines:
            self.write("result.json", b"\n".join(lines) + b"\n")


def _abridged(value: Any) -> Any:
    """For the copy of the config on every line."""
    if isinstance(value, dict) and len(value) < 1000:
        return {key: _abridged(item) for key, item in value.items()}
    return value if len(_to_json(value)) <= _LONGEST_REPEATED // 10 else "(see params.json)"


def _to_json(value: Any) -> bytes:
    return _encoder.encode(json_ready(value))


class CsvWriter(TrialWriter):
    """A row for each result. The file is written anew when a column appears."""

    _FILE = "progress.csv"
    FILES = re.compile(re.escape(_FILE))

    _columns: dict[str, None] = msgspec.field(default_factory=dict)
    _columns_written: int = 0
    _rows: list[dict[str, Any]] = msgspec.field(default_factory=list)

    def add(self, event: ev.TrialEvent, trial: Trial) -> None:
        if isinstance(event, ev.Reported):
            row = dict(trial.last_result)
            del row["config"]
            if dict in map(type, event.metrics.values()):
                row = flatten(row)
            if not row.keys() <= self._columns.keys():
                self._columns.update(dict.fromkeys(row))
            self._rows.append(row)

    def flush(self) -> None:
        if not (rows := self._rows):
            return
        self._rows = []
        text = io.StringIO()
        writer = csv.writer(text)
        has_new_columns = len(self._columns) > self._columns_written
        if has_new_columns:
            writer.writerow(map(_text_cell, self._columns))
            writer.writerows(row + [""] * (len(self._columns) - len(row)) for row in self._rows_written())
        writer.writerows(
            [
                cell
                if type(cell) in _NUMBERS
                else (_text_cell if type(cell) is str else spreadsheet_cell)(cell)
                for cell in map(row.get, self._columns)
            ]
            for row in rows
        )
        data = text.getvalue().encode(errors="backslashreplace")
        if has_new_columns and self._columns_written:
            self.write(f"{self._FILE}.partial", data, append=False)
            os.replace(
                os.path.join(self.folder, f"{self._FILE}.partial"), os.path.join(self.folder, self._FILE)
            )
        else:
            self.write(self._FILE, data, append=not has_new_columns)
        self._columns_written = len(self._columns)

    def _rows_written(self) -> list[list[str]]:
        path = os.path.join(self.folder, self._FILE)
        if not self._columns_written or not os.path.exists(path):
            return []
        usual_limit = csv.field_size_limit(1 << 30)
        try:
            with open(path, encoding="utf-8", newline="") as file:
                return list(csv.reader(file))[1:]
        finally:
            csv.field_size_limit(usual_limit)
