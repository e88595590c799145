"""Finds the argparse options of a script that would take a false value for true, without a word."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def boolean_spellings(files: Iterable[str]) -> dict[str, tuple[str, str]]:
    """By option, the argument that means false and the one that means true."""
    spellings: dict[str, tuple[str, str]] = {}
    for script in (Path(path) for path in files if path.endswith(".py")):
        with suppress(OSError, SyntaxError, ValueError):  # The program will say so itself.
            for node in ast.walk(ast.parse(script.read_bytes())):
                if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "add_argument":
                    spellings |= _spellings_of(node)
    return spellings


def _spellings_of(call: ast.Call) -> dict[str, tuple[str, str]]:
    given = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
    names = (str(each.value) for each in call.args if isinstance(each, ast.Constant))
    options = [name for name in names if name.startswith("--")]
    if given.get("action", "").endswith("BooleanOptionalAction"):  # Left out, it may default to true.
        return {option: (f"--no-{option[2:]}", option) for option in options}
    if given.get("type") == "bool":  # Only empty text is false.
        return {option: (f"{option}=", f"{option}=true") for option in options}
    return {}
