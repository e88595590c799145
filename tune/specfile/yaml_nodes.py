"""YAML or JSON as nodes. They are built from the parser's events, so limits apply before anything grows."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scanner import Scanner, ScannerError

from tune.core.errors import did_you_mean
from tune.specfile.nodes import DEEPEST, Mistakes, Node, Source
from tune.specfile.yaml_text import number_in, unquoted_value

MOST_NODES = 1_000_000

_TOO_MANY = "This file has more than a million values once aliases are expanded. Load data in the trainable."
_STANDARD = "tag:yaml.org,2002:"
_TAGS = {"!", "!literal", *(f"!!{name}" for name in ("map", "seq", "python/tuple", "merge"))}
_SCALAR_TAGS: dict[str, type] = {"!!str": str, "!!int": int, "!!float": float, "!!bool": bool}
_QUOTED_OR_COMMENT = re.compile(r'"[^"\n]*"|\'[^\'\n]*\'|#.*')
_HINTS = {
    "mapping values are not allowed": "Check the indentation, and quote text that has ': ' in it.",
    "could not find expected ':'": "A key needs a colon and a space after it.",
    "expected <block end>": "Check the indentation, and put quotes around text that begins with a bracket.",
    "expected ',' or": "Look for a missing comma, closing bracket or space after a colon.",
    "unknown escape": "Put text with backslashes in single quotes.",
    "unexpected end of stream": "A quote is not closed.",
    "cannot start any token": "Put quotes around this value.",
}


class IndentedWithTabsError(Exception):
    pass


class _Refusal(Exception):
    """Reading cannot go on."""

    def __init__(self, line: int, message: str) -> None:
        self.line, self.message = line, message


class _TabScanner(Scanner):
    """YAML allows tabs between tokens and on empty lines, which the library refuses."""

    def scan_to_next_token(self) -> Any:
        super().scan_to_next_token()
        reader = self.reader
        while reader.peek() == "\t":
            before = reader.buffer[reader.pointer - reader.column : reader.pointer]
            while reader.peek() in " \t":
                reader.forward()
            if not before.strip() and reader.peek() not in "#\n\0":
                raise ScannerError(problem="a tab", problem_mark=reader.get_mark())
            super().scan_to_next_token()


def documents_in(text: str, source: Source, mistakes: Mistakes) -> list[Node]:
    """Those that are not empty. None, and a mistake, if the text cannot be read to its end."""
    parser = YAML(typ="safe", pure=True)
    parser.Scanner = _TabScanner
    try:
        if len(text) > MOST_NODES and _separators_in(text) > MOST_NODES:  # Parsing would take a minute.
            raise _Refusal(1, _TOO_MANY)
        with warnings.catch_warnings(action="ignore"):
            return _Builder(parser.parse(text), source, mistakes).documents()
    except _Refusal as refusal:
        mistakes.add(Node(None, source, refusal.line), refusal.message)
    except MarkedYAMLError as error:
        line, lines = (error.problem_mark or error.context_mark).line, text.split("\n")
        if re.match(r" *\t", lines[min(line, len(lines) - 1)]):
            raise IndentedWithTabsError from None
        has_tab = "\t" in lines[min(line, len(lines) - 1)]
        hint = " This line has a tab: use spaces, or put quotes around the text." * has_tab
        mistakes.add(Node(None, source, _line_of(error)), _explained(error) + hint)
    except (YAMLError, AssertionError, ValueError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        problem = str(error).partition("\n")[0]
        mistakes.add(Node(None, source, line), f"This is not valid YAML: {problem}.")
    return []


def _separators_in(text: str) -> int:
    bare = _QUOTED_OR_COMMENT.sub("x", text)
    return sum(map(bare.count, (",", "- ", "-\n", "[", "{"))) + 2 * bare.count(": ")


def _line_of(error: MarkedYAMLError) -> int:
    """What was left open is found where it began."""
    left_open = error.context_mark and re.search("flow (seq|map)|quoted|simple key", error.context or "")
    return int((error.context_mark if left_open else error.problem_mark or error.context_mark).line) + 1


def _explained(error: MarkedYAMLError) -> str:
    hint = next((f" {hint}" for words, hint in _HINTS.items() if words in str(error.problem)), "")
    seen = error.problem_mark and error.problem_mark.line + 1
    where = f" on line {seen}" if seen and seen != _line_of(error) else ""
    return f"This is not valid YAML: {error.problem}{where}.{hint}"


@dataclass
class _Anchor:
    node: Node
    size: int
    height: int


class _Builder:
    def __init__(self, stream: Iterator[Any], source: Source, mistakes: Mistakes) -> None:
        self._events, self._source, self._mistakes = stream, source, mistakes
        self._anchors: dict[str, _Anchor | None] = {}
        """None while the anchor's own value is being read."""
        self._count = 0
        self._lowest = 0

    def documents(self) -> list[Node]:
        starts = (event for event in self._events if isinstance(event, events.DocumentStartEvent))
        nodes = [self._node(next(self._events), 0) for _ in starts]
        return [node for node in nodes if node.value is not None]

    def _grow(self, size: int, depth: int, line: int) -> None:
        self._count += size
        self._lowest = max(self._lowest, depth)
        if self._count > MOST_NODES:
            raise _Refusal(line, _TOO_MANY)
        if depth > DEEPEST:
            raise _Refusal(line, f"This is nested deeper than {DEEPEST} levels. Flatten it.")

    def _node(self, event: Any, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            return self._alias(event.anchor, depth, line)
        count_before, lowest_before, self._lowest = self._count, self._lowest, 0
        is_scalar = isinstance(event, events.ScalarEvent)
        self._grow(1, depth + (not is_scalar), line)
        if event.anchor:
            self._anchors[event.anchor] = None
        tag = str(event.tag or "").replace(_STANDARD, "!!")
        node = Node(None, self._source, line, has_children=not is_scalar, is_anchored=bool(event.anchor))
        node.is_tuple, node.is_literal = tag == "!!python/tuple", tag == "!literal"
        if is_scalar:
            self._fill_scalar(node, event, tag)
        elif isinstance(event, events.MappingStartEvent):
            node.value = self._mapping(depth + 1)
        else:
            node.value = [self._node(item, depth + 1) for item in self._until_end()]
        if tag and tag not in {*_TAGS, *_SCALAR_TAGS, "!!null"}:
            self._mistakes.add(
                node,
                f"The tag {tag} is not read. Write a plain value, or a domain as {{name: [...]}}.",
            )
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(node, self._count - count_before, self._lowest - depth)
        self._lowest = max(self._lowest, lowest_before)
        return node

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), events.CollectionEndEvent):
            yield event

    def _alias(self, name: str, depth: int, line: int) -> Node:
        if name not in self._anchors:
            hint = did_you_mean(name, self._anchors) or " Put quotes around text that begins with *."
            raise _Refusal(line, f"There is no anchor &{name} above this line.{hint}")
        if (anchor := self._anchors[name]) is None:
            raise _Refusal(line, f"*{name} is inside &{name}, which makes a cycle. Remove it.")
        self._grow(anchor.size, depth + anchor.height, line)
        return replace(anchor.node, is_anchored=False)

    def _fill_scalar(self, node: Node, event: Any, tag: str) -> None:
        # JSON writes an emoji as two escapes.
        text = event.value if event.value.isascii() else _joined_surrogates(event.value)
        node.spelling = text
        wanted = _SCALAR_TAGS.get(tag)
        is_text = wanted is str or (bool(event.style) and wanted is None)
        node.value = text if is_text else unquoted_value(text)
        if wanted is float and (number := number_in(text)) is not None:
            node.value = float(number)
        if wanted is not None and type(node.value) is not wanted:
            self._mistakes.add(node, f"{text!r} is not {tag}. Remove the tag.")
        if not event.style and re.fullmatch("[\u2018\u201c].*[\u2019\u201d]", text):
            node.value = node.spelling = text[1:-1]  # A word processor has curled the quotes.

    def _mapping(self, depth: int) -> dict[Any, Node]:
        own: dict[Any, Node] = {}
        merged: dict[Any, Node] = {}
        for event in self._until_end():
            key, value = self._node(event, depth), self._node(next(self._events), depth)
            if key.has_children:
                self._mistakes.add(key, "A key must be a name. Put quotes around text that has brackets.")
            elif key.value == "<<" and not getattr(event, "style", None):
                merged = self._to_merge(value) | merged
            elif key.value not in own:
                own[key.value] = replace(value, line=key.line)
            elif not value.equals(first := own[key.value]):
                self._mistakes.add(
                    key,
                    f"The key {key.spelling!r} is repeated from line {first.line}, with another value. "
                    "Keep one.",
                )
        return merged | own

    def _to_merge(self, node: Node) -> dict[Any, Node]:
        merged: dict[Any, Node] = {}
        for part in node.value if node.is_list else [node]:
            if part.is_mapping:
                merged |= {key: value for key, value in part.value.items() if key not in merged}
            else:
                self._mistakes.add(node, "<< merges a mapping, or a list of them, as in `<<: *defaults`.")
        return merged


def _joined_surrogates(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
