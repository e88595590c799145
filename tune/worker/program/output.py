"""Takes apart one line that a program prints: its named values, their labels, and a checkpoint."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tune.core.errors import ConfigError
from tune.core.result import RETURNED_NUMBER, lookup
from tune.worker.program.context import DATA, Heading, Quotes, heading_over
from tune.worker.program.numbers import lone_number, number_at

CHECKPOINT_KEY = "tune_checkpoint"
BAR = "bar"
"""The label of a value in a progress bar."""
BATCH = "batch"
"""The label of a value on a line that counts batches."""

_CHECKPOINT = re.compile(rf"(?<!\w){CHECKPOINT_KEY}\s*[=:]\s*(\S.*?)\s*$")
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_NAME = r"[^\W\d](?:[\w/@-]|\.(?!\.)){0,100}+"
_TEXT = re.compile(r"[^\s,;]{0,100}")

_WORD = re.compile(r"(?<![\w/@-])(?<!\w\.)(?:(?i:top|class) \d+\b|[^\W\d]\w*(?:['./@-]\w+)*)")
_LOG_PREFIX = re.compile(
    r".*(?:\b(?:TRACE|DEBUG|INFO|NOTICE|SUCCESS|WARN|WARNING|ERROR|CRITICAL)\b(?::[\w.]+(?=:))?"
    r"|(?i:\[(?:debug|info|warn|warning) *\]))"
)
_NO_LABEL = re.compile(r"_\w+|\w+\.[\w.]+|root|[AP]M|UTC|GMT|[A-Z]{1,2}[ESD]T|m?s|sec|seconds")
# Data and occasions label all that follows on the line, as in `[val] loss=1 acc=2`. Other words label one.
_OCCASION = re.compile(r"(?i:best|fold|sav(?:ed|ing)|restor(?:ed|ing)|stopp(?:ed|ing))")
_DATA_WORD = re.compile(rf"(?<![^\W_]){DATA}(?![^\W\d_])")
_DATA_AS_VALUE = re.compile(rf"""\b(?:split|subset|set|phase|stage|mode)["']?\s*[=:]\s*["']?({DATA})\b""")
_AFTER = rf"[ ,]{{0,3}}(?:[(\[]?on (?:the )?(?:\d+ )?|[(\[])({DATA})(?: [a-z]+)?(?:[)\]]|(?= *(?:$|[,;.|])))"
_DATA_AFTER = re.compile(rf"{_AFTER}(?P<more> *\w)?")
_DATA_AT_END = re.compile(rf"(?<=[\d%)]){_AFTER}\.?$")
_BATCH = re.compile(r"(?i)\b(?:mini-?)?batch[ :\[]+(\d+)")
_PROSE = re.compile(r"[\W\d]*+((?:[^\W\d_]+\b(?!\W{0,3}\d|=) ?)+)")
_CLOSING = re.compile(r"(?i)\b(?:final|finished|complete|done|converged|result|summary)")

_TQDM_END = re.compile(
    r"\[[\d:]+(?:<[\d:?]+)?, [^,\]]{0,40}(?:/s|s/)[^,\]]{0,40}(?:, (?:[^\[\]]|\[[^\]]*\])*+)?\]"
)
_BLOCKS = re.compile("[█━■▓]{3}")
_PROGRESS = re.compile(r"\d/\d|\d%")
_DRAWN = re.compile(r"[=#>*]{3}")
_KERAS_EPOCH = re.compile(r"Epoch \d+/\d+")
_KERAS_LINE = re.compile(
    r" *(?P<done>\d+)/(?P<steps>\d+|Unknown) (?:(?:━+|\[[=>.]+\]) )?(?:- )?(?:ETA: \S+|[\d:]+s? (?:- )?"
    r"(?:\d+\w+/epoch - )?\d+\w+/step)(?: - [\w/.@-]+: -?(?:\d+(?:\.\d{4})?(?:e[-+]\d\d)?|nan|inf))*"
)


def as_displayed(line: str) -> str:
    """Without colours and, where a progress bar redraws its line, only the last state."""
    return _ESCAPE_SEQUENCE.sub("", line).rstrip("\r\n").rpartition("\r")[2].replace("\b", "").rstrip()


def compiled(regex: str) -> re.Pattern[str]:
    """A user's regex, which must have a group to take a value from."""
    try:
        pattern = re.compile(regex)
    except (re.error, TypeError) as error:
        raise ConfigError(f"The command's regex {regex!r} is not a regular expression: {error}.") from None
    if not pattern.groupindex and pattern.groups != 1:
        raise ConfigError(
            f"The command's regex {regex!r} needs one group for the metric, or named ones: (?P<loss>\\S+)."
        )
    return pattern


@dataclass(frozen=True, eq=False, slots=True)
class Pair:
    """A name on a line, with its value."""

    name: str
    value: int | float | str
    """Text where it is no number."""
    unit: str = ""
    label: tuple[str, ...] = ()
    before: str = ""
    """The text just before its name."""

    def label_for(self, metric: str) -> str | None:
        """The words of its label that the metric's name lacks. None if it is no value of that metric."""
        if metric == self.name:
            return " ".join(self.label)
        if not metric.endswith(f" {self.name}"):
            return None
        words = metric.removesuffix(self.name)
        if set(words.split()) <= set(self.label) or re.search(rf"(?<!\w){re.escape(words)}$", self.before):
            return " ".join(word for word in self.label if word not in words.split())
        return None


@dataclass(slots=True)
class Line:
    """What one printed line holds."""

    text: str
    pairs: list[Pair] = field(default_factory=list)
    fields: dict[str, Any] = field(default_factory=dict)
    """What JSON or a regex gave besides the metrics."""
    checkpoint: str | None = None
    keras_epoch: int = 0
    """How many epochs Keras has announced."""
    is_from_keras: bool = False
    batch: str | None = None
    """The number of the batch that it is about."""


class LineReader:
    """One program's lines, in order."""

    def __init__(self, metrics: Sequence[str], patterns: Sequence[re.Pattern[str]]) -> None:
        self._metrics = metrics
        self._patterns = patterns
        self._names = {metric.rpartition(" ")[2] for metric in metrics}
        names = "|".join([*map(re.escape, sorted(self._names, key=len, reverse=True)), _NAME])
        self._name = re.compile(rf"""(?<![^\W\d]|[/@-])(?<!\w\.)({names})["']?\s*[=:]\s*""")
        self._quotes = Quotes()
        self._heading: Heading | None = None
        self._keras_epoch = 0
        self._keras_steps: str | None = ""

    def read(self, printed: str) -> Line:
        """Takes the next line apart."""
        text = self._quotes.removed_from(as_displayed(printed))
        if _KERAS_EPOCH.fullmatch(text):
            self._keras_epoch += 1
            self._keras_steps = None
        line = Line(text, keras_epoch=self._keras_epoch)
        rest, label = (text, ()) if self._patterns else self._outside_bars(line, printed)
        fields = _json_object(rest)
        if fields is not None:
            checkpoint = fields.pop(CHECKPOINT_KEY, None)
            line.checkpoint = None if checkpoint is None else str(checkpoint)
        elif named := _CHECKPOINT.search(rest):
            line.checkpoint = named[1]
            rest = rest[: named.start()]
        if self._patterns:
            self._read_matches(line, rest)
        elif fields is not None:
            self._read_json(line, fields, rest)
        else:
            line.pairs = list(self._pairs(line, rest, label))
        if any(pair.name in self._names for pair in line.pairs):
            self._quotes.end()
        return line

    def _outside_bars(self, line: Line, printed: str) -> tuple[str, tuple[str, ...]]:
        """The text to read, and a label for it. A bar ends no line, so the next print may follow on it."""
        text = line.text
        if keras := _KERAS_LINE.match(text):
            rest = text[keras.end() :]
            if keras["done"] != keras["steps"] or (rest and not rest.startswith(" - ")):
                return rest, ()
            # `evaluate` prints the same line as an epoch of `fit`, but for other data and with no heading.
            self._keras_steps = keras["steps"] if self._keras_steps is None else self._keras_steps
            line.is_from_keras = True
            return text, () if keras["steps"] == self._keras_steps else ("evaluate",)
        if bar := _TQDM_END.search(text):
            return (rest, ()) if (rest := text[bar.end() :].strip()) else (text, (BAR,))
        return text, (BAR,) if _is_bar(printed, text) else ()

    def _read_matches(self, line: Line, text: str) -> None:
        for found in filter(None, (pattern.search(text) for pattern in self._patterns)):
            groups = found.groupdict() or {(*self._metrics, RETURNED_NUMBER)[0]: found[1]}
            line.fields |= {name: value for name, value in groups.items() if value is not None}
        for name, value in list(line.fields.items()):
            if name in self._metrics:
                line.pairs.append(_lone_pair(name, line.fields.pop(name)))
            elif number := lone_number(value):
                line.fields[name] = number.value

    def _read_json(self, line: Line, fields: dict[str, Any], text: str) -> None:
        line.fields = fields
        label = tuple(_DATA_AS_VALUE.findall(text)[:1])
        for name in dict.fromkeys([*self._metrics, *self._names]):
            if (value := lookup(fields, name, fields)) is fields:
                continue
            if isinstance(value, int | float):
                line.pairs.append(Pair(name, value, label=label))
            else:
                line.pairs.append(_lone_pair(name, json.dumps(value, ensure_ascii=False), label))

    def _pairs(self, line: Line, text: str, label: tuple[str, ...]) -> Iterator[Pair]:
        named = list(self._name.finditer(text))
        numbered = {found[1] for found in named if number_at(text, found.end())}
        self._heading = heading_over(text, numbered, self._heading)
        at_end = _DATA_AT_END.findall(text[-100:])
        batch = _BATCH.search(text)
        labels = _Labels(
            _DATA_AS_VALUE.findall(text)[:1] or at_end or ([self._heading.data] if self._heading else [])
        )
        position = 0
        for found in named:
            name = found[1]
            number = number_at(text, found.end())
            if found.start() < position or not (number or name in self._names):
                continue
            before = text[max(position, found.start() - 500) : found.start()]
            if batch and batch.end() <= found.start() and not label:
                line.batch = batch[1]
                label = (BATCH,)
            after = _DATA_AFTER.match(text, number.end) if number else None
            # In `[train] loss=1 [val] loss=2`, the word is the next value's.
            data = [after[1]] if after and (at_end or not after["more"]) else []
            words = tuple(dict.fromkeys([*label, *labels.of(name, before, data)]))
            value = number.value if number else _TEXT.findall(text, found.end(), found.end() + 100)[0]
            yield Pair(name, value, number.unit if number else "", words, before)
            position = number.end if number else found.end()


@dataclass
class _Labels:
    """The words that tell one value of a name from another, from left to right on a line."""

    _data: list[str]
    _occasion: list[str] = field(default_factory=list)
    _names: set[str] = field(default_factory=set)

    def of(self, name: str, before: str, data_after: list[str]) -> list[str]:
        """`before` is the text since the previous value. `data_after` is as in `0.5 (val)`."""
        is_first = not self._names
        if name in self._names:
            self._data = []
            self._occasion = []
            self._names = set()
        before = before[prefix.end() :] if (prefix := _LOG_PREFIX.match(before)) else before
        words = list(_WORD.finditer(before))
        if data := [word[0] for word in words if re.fullmatch(DATA, word[0])]:
            self._data = data
            self._names = set()
        self._names.add(name)
        start = _start_of_label(before, words)
        own = before[start:].split()
        sentence = _sentence(before[:start]) if is_first else []
        self._occasion += [*sentence, *(word[0] for word in words if _OCCASION.fullmatch(word[0]))]
        inherited = [*self._occasion, *(() if _DATA_WORD.search(name) else data_after or self._data)]
        return [*(word for word in inherited if word not in own), *own]


def _start_of_label(before: str, words: list[re.Match[str]]) -> int:
    """Where the words begin that stand just before a name, with only spaces between them."""
    start = len(before)
    for word in reversed(words):
        is_next = not before[word.end() : start].strip(" ") and word.end() < start
        if not is_next or _NO_LABEL.fullmatch(word[0]) or before[: word.start()].endswith("="):
            break
        start = word.start()
    return start


def _sentence(opening: str) -> list[str]:
    """A line that opens with prose tells of an occasion: `Early stopping: loss=0.5`.

    A logger's name or `End of epoch 3` is too short for prose, and `Search finished:` brings the result.
    """
    found = _PROSE.match(opening)
    words = found[1].split() if found and not _CLOSING.search(found[1]) else []
    return words if sum(len(word) > 3 for word in words) > 1 else []


def _is_bar(printed: str, text: str) -> bool:
    """It is drawn in blocks, or it shows its progress and has replaced a line of the same words."""
    if _BLOCKS.search(text):
        return True
    earlier, redrawn, _ = printed.rstrip().rpartition("\r")
    if not redrawn or not _PROGRESS.search(text):
        return False
    return bool(_DRAWN.search(text)) or _WORD.findall(as_displayed(earlier)) == _WORD.findall(text)


def _lone_pair(name: str, text: str, label: tuple[str, ...] = ()) -> Pair:
    number = lone_number(text)
    return Pair(name, number.value, number.unit, label) if number else Pair(name, text, label=label)


def _json_object(line: str) -> dict[str, Any] | None:
    try:
        return json.loads(line) if line.lstrip().startswith("{") else None
    except (ValueError, RecursionError):
        return None
