"""A file's bytes as text, and its scalars as values."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from tune.core.errors import ConfigError, did_you_mean

LARGEST_FILE = 5_000_000

_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_WHOLE = re.compile(rf"[-+]?{_DIGITS}")
_OTHER_BASE = re.compile(r"[-+]?0(?:x[0-9a-fA-F]+|o[0-7]+)")
_FLOAT = re.compile(rf"[-+]?(?:{_DIGITS}\.?(?:{_DIGITS})?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|nan)", re.IGNORECASE)
_LONGEST_NUMBER = 400
_JSON_COMMENT = re.compile(r"""("(?:\\.|[^"\\\n])*"|'[^'\n]*')|(?<![^\s,{\[])//.*""")
# Text pasted from a web page has no-break spaces, which YAML would take for part of a key.
_PASTED_SPACE = re.compile("^[ \xa0]+|(?<=[-:,])\xa0+|\xa0+(?=[ \xa0]*(?:#|$))", re.MULTILINE)


def read_text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(LARGEST_FILE + 1)
    except FileNotFoundError:
        folder = os.path.dirname(path)
        names = os.listdir(folder or ".") if os.path.isdir(folder or ".") else []
        files = [os.path.join(folder, name) for name in names if name.endswith((".yaml", ".yml", ".json"))]
        raise ConfigError(f"{path}: There is no such file.{did_you_mean(path, files)}") from None
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Name an experiment file, in YAML or JSON.") from None
    if len(data) > LARGEST_FILE:
        raise ConfigError(f"{path}:1: This file is larger than 5 MB. Load data in the trainable instead.")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        if b"\0" in data or re.search(rb"[\x81\x8d\x8f\x90\x9d]", data):
            line = data.count(b"\n", 0, error.start) + 1
            raise ConfigError(f"{path}:{line}: This is not text. Save the file as UTF-8.") from None
        text = data.removeprefix(b"\xef\xbb\xbf").decode("cp1252")
    text = re.sub(r"\r+\n|\r", "\n", text.rstrip("\x1a"))
    text = re.sub("^\ufeff+", "", text, flags=re.MULTILINE)  # Joined files have a mark each.
    if fenced := re.fullmatch(r"(\s*)```\w* *(\n.*\n)```\s*", text, re.DOTALL):  # Copied from Markdown.
        text = fenced[1] + fenced[2]
    if re.match(r"\s*(//|\{\s*[\"/])", text):  # JSON, in which editors allow comments.
        text = _JSON_COMMENT.sub(lambda found: found[1] or "", text)
    return _PASTED_SPACE.sub(lambda found: " " * len(found[0]), text) if "\xa0" in text else text


def number_in(text: str) -> int | float | None:
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if len(text) > _LONGEST_NUMBER:
        return None
    if _WHOLE.fullmatch(text):
        return int(text)
    if _OTHER_BASE.fullmatch(text):
        return int(text, 0)
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return float(text) if _FLOAT.fullmatch(text) else None


def unquoted_value(text: str) -> Any:
    """As YAML 1.2 has it: `1e-3` is a number, while `no` and dates are text."""
    if text in _WORDS:
        return _WORDS[text]
    return text if (number := number_in(text)) is None else number
