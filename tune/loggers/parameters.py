"""What the writers of all trials' files have to agree on about the parameters."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tune.space.domains import Choice, Numeric, as_domain
from tune.space.values import native

_LARGEST_EXACT_INT = 2**53
_OWN_TYPES = (float, str, bool)


class Parameters:
    """TensorBoard can sort and filter a column only if it has one type in all trials."""

    def __init__(self) -> None:
        self.mutated: Sequence[str] = ()
        """Those that the scheduler changes while trials run."""
        self._types: defaultdict[str, set[type]] = defaultdict(set)

    def note(self, tree: Mapping[str, Any]) -> bool:
        """Takes in a config or a space. True if a parameter that was a number or a boolean is now text."""
        has_turned = False
        for name, kind in _types_in(tree, ""):
            if kind not in (seen := self._types[name]):
                has_turned |= len(seen) == 1 and str not in seen
                seen.add(kind)
        return has_turned

    def column_type(self, name: str, value: Any) -> type:
        """`bool`, `float` or `str`."""
        return str if len(self._types.get(name, ())) > 1 else _type_of(value)


def _type_of(value: Any) -> type:
    if isinstance(value := native(value), bool):
        return bool
    return float if isinstance(value, (int, float)) and abs(value) <= _LARGEST_EXACT_INT else str


def _types_in(value: Any, prefix: str) -> Iterator[tuple[str, type]]:
    domain = as_domain(value)
    if isinstance(domain, Choice):
        options = domain.categories
        for option in options[:1] if isinstance(options, range) else options:
            yield from _types_in(option, prefix)
    elif isinstance(domain, Numeric):
        yield prefix[:-1], float
    elif domain is None and isinstance(value, dict) and value:
        for key, item in value.items():
            if type(item) in _OWN_TYPES:  # The usual case, quickly.
                yield f"{prefix}{key}", type(item)
            else:
                yield from _types_in(item, f"{prefix}{key}/")
    elif domain is None:
        yield prefix[:-1], _type_of(value)
