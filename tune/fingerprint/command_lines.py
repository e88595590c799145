"""What a command line adds to a fingerprint, besides the files that it names: a program's or the script's."""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Collection, Sequence
from typing import Any

from tune.core.credentials import is_credential
from tune.fingerprint.syntax import Uses, callee, digest_of
from tune.fingerprint.values import Digests, without_inherited

_FLAGS_OF_A_RESUME = re.compile(r"\0--(resume(=[^\0]*)?|on[-_]change[=\0][^\0]*)(?=\0|$)")


def program_parts(program: Any, digests: Digests) -> dict[str, str]:
    """The line, the regex and the variables of what `tune.command` runs."""
    return {
        "command's line": " ".join(word_digests(program.words, digests)),
        "command's regex": digest_of([pattern.pattern for pattern in program.patterns]),
    } | {
        f"command's variable {name}": digest_of(digests.of(value))
        for name, value in without_inherited(program.env).items()
        if not is_credential(name, value)
    }


def word_digests(words: Sequence[str], digests: Digests) -> list[str]:
    """A short digest of each word, so that a refusal can say which have changed."""
    counted = itertools.starmap(_as_counted, itertools.pairwise(["", *words]))
    return [digest_of(digests.of(word))[:8] for word in counted]


def _as_counted(previous: str, word: str) -> str:
    """Without the value of an option such as `--api-key`, and without where Python is installed."""
    if previous.startswith("-") and "=" not in previous and is_credential(previous.replace("-", "_"), word):
        return ""
    name, _, value = word.partition("=")
    if value and is_credential(name.replace("-", "_"), value):
        return name
    return "python" if word == sys.executable else word


def reads_arguments(uses: Uses) -> bool:
    """Whether this code reads or parses the script's command line."""
    return any(access[:1] == ("argv",) for access in uses.read.get("sys", ())) or any(
        callee(call) in ("parse_args", "parse_known_args") and not call.args and not call.keywords
        for call in uses.calls
    )


def script_arguments(without: Collection[str] = ()) -> list[str]:
    """Less the flags of a resume, and less the options of these names, with their values."""

    def is_left_out(flag: str) -> bool:
        return flag.startswith("-") and flag.lstrip("-").partition("=")[0].replace("-", "_") in without

    words = _FLAGS_OF_A_RESUME.sub("", "\0".join(["", *sys.argv[1:]])).split("\0")
    return [
        word
        for previous, word in itertools.pairwise(words)
        if not is_left_out(word) and (word.startswith("-") or "=" in previous or not is_left_out(previous))
    ]
