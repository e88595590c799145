"""Finds results in the lines that a program prints."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

from tune.core.errors import ConfigError, TuneError, did_you_mean
from tune.core.result import RETURNED_NUMBER, lookup

CHECKPOINT_KEY = "tune_checkpoint"

_CHECKPOINT = re.compile(rf"(?<!\w){CHECKPOINT_KEY}\s*[=:]\s*(\S.*?)\s*$")
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_NAME = r"[^\W\d][\w./@-]{0,100}"
_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
# Neither the start of a word, nor of `0,5`, `12:30`, `3/10` or `1.2.3`, which would be misread.
_VALUE = rf"""["']?(?:[\w.]{{1,20}}\(\[?)?((?>{_NUMBER}))(?!\w|[.,:/-]\d)"""


def as_displayed(line: str) -> str:
    """Without colours and, where a progress bar redraws its line, only the last state."""
    return _ESCAPE_SEQUENCE.sub("", line).rstrip().rpartition("\r")[2].replace("\b", "")


def compiled(regex: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(regex)
    except (re.error, TypeError) as error:
        raise ConfigError(f"The command's regex {regex!r} is not a regular expression: {error}.") from None
    if not pattern.groupindex and pattern.groups != 1:
        raise ConfigError(
            f"The command's regex {regex!r} needs one group for the metric, or named ones: (?P<loss>\\S+)."
        )
    return pattern


def _number(text: str) -> Any:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text


class ResultFinder:
    """A line is a result if it has one of the run's metrics, or any number if the run has none."""

    def __init__(self, metrics: Sequence[str], patterns: Sequence[re.Pattern[str]]) -> None:
        self._metrics = [metric for metric in metrics if metric != RETURNED_NUMBER]
        self._patterns = patterns
        names = "|".join([*map(re.escape, sorted(self._metrics, key=len, reverse=True)), _NAME])
        self._pair = re.compile(rf"""(?<![\w./@-])({names})["']?\s*[=:]\s*(?i:{_VALUE})""")
        self._other_names: dict[str, None] = {}
        """Those on lines without the metric, one of which may have been meant."""

    def read(self, line: str) -> tuple[dict[str, Any] | None, str | None]:
        """The line's result and the checkpoint that it names, each if any."""
        values = _json_object(line)
        if values is not None:
            checkpoint = values.pop(CHECKPOINT_KEY, None)
        elif named := _CHECKPOINT.search(line):
            line, checkpoint = line[: named.start()], named[1]
        else:
            checkpoint = None
        checkpoint = None if checkpoint is None else str(checkpoint)
        if self._patterns:
            return self._matches(line) or None, checkpoint
        values = self._pairs(line) if values is None else values
        for metric in self._metrics:
            if isinstance(values.get(metric), str):
                values[metric] = _number(values[metric])
        if self._is_result(values):
            return values, checkpoint
        if len(self._other_names) < 100:
            self._other_names.update(dict.fromkeys(values))
        return None, checkpoint

    def wanted(self) -> str | None:
        """The end of a sentence about the result that never came. None if the run needs none."""
        if self._patterns:
            return f"a line that matches {self._patterns[0].pattern!r}."
        if not self._metrics:
            return None
        metric = self._metrics[0]
        hint = did_you_mean(metric, [name for name in self._other_names if name != metric])
        return f"a number as `{metric}=0.5`, `{metric}: 0.5` or JSON.{hint} For other forms, give a regex."

    def _is_result(self, values: dict[str, Any]) -> bool:
        # Text does not count: a script may print its settings, such as {"loss": "hinge"}.
        found = (lookup(values, metric) for metric in self._metrics) if self._metrics else values.values()
        return any(isinstance(value, int | float) for value in found)

    def _matches(self, line: str) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for found in filter(None, (pattern.search(line) for pattern in self._patterns)):
            groups = found.groupdict() or {(*self._metrics, RETURNED_NUMBER)[0]: found[1]}
            values |= {name: _number(text) for name, text in groups.items() if text is not None}
        return values

    def _pairs(self, line: str) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, text in self._pair.findall(line):
            if name in self._metrics and name in values and repr(values[name]) != repr(_number(text)):
                raise TuneError(
                    f"This line has two values for {name!r}: {line.strip()}\n"
                    f"Name the metric with the word before it, such as 'val {name}', or give a regex."
                )
            values[name] = _number(text)
        values.pop("done", None)  # `done: 5` is a count, and must not end the trial.
        return values


def _json_object(line: str) -> dict[str, Any] | None:
    try:
        return json.loads(line) if line.lstrip().startswith("{") else None
    except (ValueError, RecursionError):
        return None
