"""What gives a command's scores their meaning, besides its files: its line and its variables."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

from tune.core.credentials import is_credential
from tune.fingerprint.syntax import digest_of
from tune.fingerprint.values import Digests, without_inherited

LINE = "command's line"


def words_of(words: Sequence[str], digests: Digests) -> Iterator[str]:
    """A short digest of each word. The value of an option such as `--api-key` is left out."""
    for previous, word in zip(("", *words), words, strict=False):
        name, _, value = word.partition("=")
        if (
            previous.startswith("-")
            and "=" not in previous
            and is_credential(previous.replace("-", "_"), word)
        ):
            word = ""
        elif value and is_credential(name.replace("-", "_"), value):
            word = name
        elif word == sys.executable:
            word = "python"
        yield digest_of(digests.of(word))[:8]


def command_parts(command: Any, digests: Digests) -> dict[str, str]:
    """All but its files."""
    parts = {
        LINE: " ".join(words_of(command.words, digests)),
        "command's regex": digest_of([pattern.pattern for pattern in command.patterns]),
    }
    for name, value in without_inherited(command.env).items():
        if not is_credential(name, value):
            parts[f"command's variable {name}"] = digest_of(digests.of(value))
    return parts
