"""What an unquoted word means in YAML 1.2: a number, a flag, None or text."""

from __future__ import annotations

import re
from typing import Any

from ruamel.yaml import YAML, ScalarNode

from tune.core.errors import ConfigError

STANDARD_TAG = "tag:yaml.org,2002:"

_YAML = YAML(typ="safe", pure=True)
_CONSTRUCTORS = {
    f"{STANDARD_TAG}{name}": _YAML.constructor.yaml_constructors[f"{STANDARD_TAG}{name}"]
    for name in ("null", "bool", "int", "float")
}
# Where the library departs from YAML 1.2. Python refuses to read very long numbers.
_ALSO_FLOAT = re.compile(r"[-+]?\.[0-9]+[eE][0-9]+")
_NO_NUMBER = re.compile(r"^[-+]?0(?:b|[xo].*_)|(?<![0-9])_|_(?![0-9])|^.{400}")

_DASH = "[-+\N{MINUS SIGN}\N{EN DASH}]?"
_ODD_SPACE = r"(?:[^\S \t\n]|[\u200b\u2060\ufeff])"
_LOOKALIKES = {
    rf"(?:^|[-:, ]){_ODD_SPACE}|{_ODD_SPACE}(?:$|[# ])": (
        "a no-break space or an invisible character, as text pasted from a web page does. "
        "Replace these with plain spaces throughout, or put straight quotes around text that needs them"
    ),
    "^[\u2018\u201c\u201e]": "curly quotes, which are not YAML's. Type straight ones: \" or '",
    rf"^{_DASH}[0-9.]+(?:[eE]{_DASH}[0-9]+)?$": "a dash in place of a minus. Type it as -",
}


def unquoted_value(text: str) -> Any:
    """`1e-3` is a number, while `no` and dates are text."""
    if _ALSO_FLOAT.fullmatch(text):
        return float(text)
    tag = _YAML.resolver.resolve(ScalarNode, text, (True, False)).suffix
    if tag not in _CONSTRUCTORS or _NO_NUMBER.search(text):
        return text
    return _CONSTRUCTORS[tag](_YAML.constructor, ScalarNode(tag, text))


def refuse_lookalikes(text: str) -> None:
    """Refuses unquoted text with a character that only looks like YAML's own, and would become part of it."""
    for pattern, problem in _LOOKALIKES.items():
        if not text.isascii() and re.search(pattern, text):
            raise ConfigError(f"{text!r} has {problem}.")


def as_number(value: Any) -> Any:
    """A number for a quoted one; anything else as it is, for the check that follows."""
    number = unquoted_value(value.strip()) if isinstance(value, str) else None
    return number if type(number) in (int, float) else value


def as_flag(value: Any) -> Any:
    """True for `yes` and False for `no`, as in YAML 1.1; anything else as it is."""
    return (
        _YAML.constructor.bool_values.get(value.strip().lower(), value) if isinstance(value, str) else value
    )
