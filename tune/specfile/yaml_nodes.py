"""Turns the documents that ruamel.yaml composes into our nodes, with merges made and repeated keys found."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from ruamel.yaml import nodes as yaml

from tune.specfile.composing import UnreadableError, composed
from tune.specfile.nodes import Mistakes, Node, Source
from tune.specfile.scalars import STANDARD_TAG, unquoted_value

_SCALAR_TAGS: dict[str, type] = {"!!str": str, "!!int": int, "!!float": float, "!!bool": bool}
_TAGS = {"!", "!literal", "!!map", "!!seq", "!!python/tuple", "!!merge", "!!null", *_SCALAR_TAGS}


def documents_in(text: str, source: Source, mistakes: Mistakes) -> list[Node]:
    """Those that are not empty. A text that cannot be read to its end gives a mistake, and no document."""
    try:
        documents = map(_Converter(source, mistakes).node, composed(text))
    except UnreadableError as error:
        mistakes.add(Node(None, source, error.line), str(error))
        return []
    return [node for node in documents if node.value is not None]


@dataclass
class _Converter:
    source: Source
    mistakes: Mistakes
    _anchored: dict[yaml.Node, Node] = field(default_factory=dict)

    def node(self, given: Any) -> Node:
        if given in self._anchored:
            return replace(self._anchored[given], is_anchored=False)
        tag = given.tag.replace(STANDARD_TAG, "!!")
        node = Node(
            None,
            self.source,
            given.start_mark.line + 1,
            is_tuple=tag == "!!python/tuple",
            is_literal=tag == "!literal",
            is_anchored=bool(given.anchor),
            has_children=not isinstance(given, yaml.ScalarNode),
        )
        if isinstance(given, yaml.MappingNode):
            node.value = self._mapping(given)
        elif isinstance(given, yaml.SequenceNode):
            node.value = list(map(self.node, given.value))
        else:
            self._fill_scalar(node, given, tag)
        if tag not in _TAGS:
            self.mistakes.add(
                node, f"The tag {tag} is not read. Write a plain value, or a domain as {{name: [...]}}."
            )
        if given.anchor:
            self._anchored[given] = node
        return node

    def _fill_scalar(self, node: Node, given: yaml.ScalarNode, tag: str) -> None:
        # JSON writes an emoji as two escapes, which the library leaves apart.
        node.spelling = text = given.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        wanted = _SCALAR_TAGS.get(tag)
        is_text = wanted is str or (bool(given.style) and wanted is None)
        node.is_quoted = is_text
        node.value = text if is_text else unquoted_value(text)
        if wanted is float and type(node.value) is int:
            node.value = float(node.value)
        if wanted is not None and type(node.value) is not wanted:
            self.mistakes.add(node, f"{text!r} is not {tag}. Remove the tag.")

    def _mapping(self, given: yaml.MappingNode) -> dict[Any, Node]:
        own: dict[Any, Node] = {}
        merged: dict[Any, Node] = {}
        for pair in given.value:
            key, value = map(self.node, pair)
            if key.has_children:
                self.mistakes.add(key, "A key must be a name. Put quotes around text that has brackets.")
            elif key.value == "<<" and not pair[0].style:
                merged = self._to_merge(value) | merged
            elif key.value not in own:
                own[key.value] = replace(value, line=key.line)
            elif not value.equals(first := own[key.value]):
                self.mistakes.add(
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
                self.mistakes.add(node, "<< merges a mapping, or a list of them, as in `<<: *defaults`.")
        return merged
