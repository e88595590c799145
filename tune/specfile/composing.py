"""Has ruamel.yaml compose a text's documents, within our limits, and explains what it refuses."""

from __future__ import annotations

import re
import warnings
from typing import Any

from ruamel.yaml import YAML, events, nodes
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scanner import Scanner
from ruamel.yaml.tag import Tag

from tune.core.errors import ConfigError, did_you_mean
from tune.specfile.nodes import DEEPEST
from tune.specfile.scalars import refuse_lookalikes

_MOST_VALUES = 1_000_000
_TOO_MANY = "This file has more than a million values once aliases are expanded. Load data in the trainable."
_TAB = "This line is indented with a tab. YAML needs spaces."
_UNTAGGED = Tag(suffix="!")
_QUOTED_OR_COMMENT = re.compile(r'"[^"\n]*"|\'[^\'\n]*\'|#.*')
# The library has one type for all mistakes of syntax.
_HINTS = {
    "mapping values are not allowed": "Check the indentation, and quote text that has ': ' in it.",
    "could not find expected ':'": "A key needs a colon and a space after it.",
    "expected <block end>": "Check the indentation, and put quotes around text that begins with a bracket.",
    "expected ',' or": "Look for a missing comma, closing bracket or space after a colon.",
    "unknown escape": "Put text with backslashes in single quotes.",
    "unexpected end of stream": "A quote is not closed.",
    "cannot start any token": "Put quotes around this value.",
}


class UnreadableError(Exception):
    """A text cannot be read beyond some line."""

    def __init__(self, message: str, lines_above: int) -> None:
        super().__init__(message)
        self.line = lines_above + 1


def composed(text: str) -> list[nodes.Node]:
    """The documents. An alias is the very node that it names, and a node without a tag has `!`."""
    if len(text) > _MOST_VALUES and _separators_in(text) > _MOST_VALUES:  # Parsing would take a minute.
        raise UnreadableError(_TOO_MANY, 0)
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _Scanner
    yaml.Resolver = _NoResolver
    yaml.Composer = _GuardedComposer
    try:
        with warnings.catch_warnings(action="ignore"):  # YAML lets an anchor be defined again.
            return list(yaml.compose_all(text))
    except MarkedYAMLError as error:
        raise _explained(error, text) from None
    except ReaderError as error:
        raise UnreadableError(
            f"This line has the control character {chr(error.character)!r}. Remove it.",
            text.count("\n", 0, error.position),
        ) from None
    except (AssertionError, ValueError, OverflowError) as error:  # A `%YAML` version, or a `\U` escape.
        raise UnreadableError(f"This is not valid YAML: {error}.", 0) from None


def _separators_in(text: str) -> int:
    bare = _QUOTED_OR_COMMENT.sub("x", text)
    return sum(map(bare.count, (",", "- ", "-\n", "[", "{"))) + 2 * bare.count(": ")


def _explained(error: MarkedYAMLError, text: str) -> UnreadableError:
    """What was left open is reported where it began."""
    seen = (error.problem_mark or error.context_mark).line
    written = f"{text}\n".split("\n")[seen]
    if re.match(r" *\t", written):
        return UnreadableError(_TAB, seen)
    is_left_open = error.context_mark and re.search("flow (seq|map)|quoted|simple key", error.context or "")
    begun = error.context_mark.line if is_left_open else seen
    where = f" on line {seen + 1}" if seen != begun else ""
    hint = next((f" {hint}" for words, hint in _HINTS.items() if words in str(error.problem)), "")
    tab = " This line has a tab: use spaces, or put quotes around the text." if "\t" in written else ""
    return UnreadableError(f"This is not valid YAML: {error.problem}{where}.{hint}{tab}", begun)


class _Scanner(Scanner):
    def scan_to_next_token(self) -> Any:
        """YAML 1.2 allows tabs between tokens and on empty lines, which the library refuses."""
        super().scan_to_next_token()
        while self.reader.peek() == "\t":
            before = self.reader.buffer[self.reader.pointer - self.reader.column : self.reader.pointer]
            while self.reader.peek() in " \t":
                self.reader.forward()
            if not before.strip() and self.reader.peek() not in "#\n\0":
                raise UnreadableError(_TAB, self.reader.line)
            super().scan_to_next_token()

    def scan_plain(self) -> Any:
        """Lookalikes are refused here, before the parser stumbles over what they have done."""
        token = super().scan_plain()
        try:
            refuse_lookalikes(token.value)
        except ConfigError as error:
            raise UnreadableError(str(error), token.start_mark.line) from None
        return token


class _NoResolver(VersionedResolver):
    """Leaves scalars to `unquoted_value`, since here a `%YAML 1.1` line would change what they mean."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Tag:
        return _UNTAGGED


class _GuardedComposer(Composer):
    """Counts values and levels as if aliases were expanded, and stops at a limit or a cycle."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self._count = 0
        self._level = 0
        self._sizes: dict[nodes.Node, int] = {}
        """Of the nodes that are complete."""
        self._heights: dict[nodes.Node, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        if isinstance(event, events.AliasEvent):
            self._admit_alias(event.anchor, event.start_mark.line)
            return super().compose_node(parent, index)
        count_before = self._count
        own_height = int(isinstance(event, events.CollectionStartEvent))
        self._admit(1, own_height, event.start_mark.line)
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        self._sizes[node] = self._count - count_before
        self._heights[node] = own_height + max(map(self._heights.__getitem__, _children(node)), default=0)
        return node

    def _admit_alias(self, name: str, line: int) -> None:
        if (node := self.anchors.get(name)) is None:
            hint = did_you_mean(name, self.anchors) or " Put quotes around text that begins with *."
            raise UnreadableError(f"There is no anchor &{name} above this line, in its document.{hint}", line)
        if node not in self._sizes:
            raise UnreadableError(f"*{name} is inside &{name}, which makes a cycle. Remove it.", line)
        self._admit(self._sizes[node], self._heights[node], line)

    def _admit(self, size: int, height: int, line: int) -> None:
        self._count += size
        if self._count > _MOST_VALUES:
            raise UnreadableError(_TOO_MANY, line)
        if self._level + height > DEEPEST:
            raise UnreadableError(f"This is nested deeper than {DEEPEST} levels. Flatten it.", line)


def _children(node: nodes.Node) -> list[nodes.Node]:
    if isinstance(node, nodes.MappingNode):
        return [each for pair in node.value for each in pair]
    return node.value if isinstance(node, nodes.SequenceNode) else []
