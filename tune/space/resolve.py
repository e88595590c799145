"""The one decoder: fills a tree's domains with values, `sample_from` functions by dependency."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from tune.space.errors import SpaceError
from tune.space.global_random import seeded_globals
from tune.space.paths import Branch, Path, children, path_name, rebuilt

Pick = Callable[[Path, Branch, Any], float]
"""Gives a number for a numeric domain, and an option's index for a choice."""

Draw = Callable[[Path], float]
"""Gives a random number in [0, 1) for a place in the config."""

Place = tuple[Path, Branch]

_UNFILLED: Any = object()
_COMPUTED = -1
"""In a branch, marks what a function returned."""


class Placeholder:
    """All that the decoder knows of a domain: the call that made it. Domains use the decoder to sample."""

    def __init__(self, kind: str, args: tuple[Any, ...]) -> None:
        self.kind = kind
        self.args = args


AsDomain = Callable[[Any], Placeholder | None]
"""Gives the domain that a value is or spells, if any."""

_WITH_OPTIONS = ("choice", "grid_search")
"""The kinds whose one argument lists options."""


class ComputedGrid(msgspec.Struct, frozen=True):
    """What a function returned. It would do so again while the first `picks` grids keep their options."""

    grid: Placeholder
    picks: int
    needed: list[Place]
    """The functions that ran because it read their values, in order."""


def resolve(
    tree: Any, as_domain: AsDomain, pick: Pick, draw: Draw, known: dict[Place, ComputedGrid] | None = None
) -> Any:
    """Grids are picked first, then other domains; functions run last, each with seeded global generators.

    A function that is in `known` is not called. One that returns a grid is added to it.
    """
    resolver = _Resolver(tree, as_domain, pick, draw, known)
    return resolver.filled(resolver.root)


class _Hole(msgspec.Struct):
    path: Path
    branch: Branch
    domain: Placeholder
    content: Any = _UNFILLED
    needed: list[Place] = msgspec.field(default_factory=list)

    @property
    def place(self) -> Place:
        return self.path, self.branch


class _Recast(dict[Any, Any]):
    """Stands in for a subclass of dict until its holes are filled."""

    def __init__(self, original: dict[Any, Any], items: list[Any]) -> None:
        super().__init__(zip(original, items, strict=True))
        self.original = original


class _Resolver:
    def __init__(
        self, tree: Any, as_domain: AsDomain, pick: Pick, draw: Draw, known: dict[Place, ComputedGrid] | None
    ) -> None:
        self._as_domain = as_domain
        self._pick = pick
        self._draw = draw
        self._known = known
        self._grid_picks = 0
        self._functions: dict[Place, _Hole] = {}
        self._grids: deque[_Hole] = deque()
        self._random: deque[_Hole] = deque()
        self._computing: list[_Hole] = []
        self.root = self._with_holes(tree, (), ())
        self._fill_picked()

    def _with_holes(self, value: Any, path: Path, branch: Branch) -> Any:
        if isinstance(value, _Lazy):
            return self.filled(value._node)
        if isinstance(value, _Settled):
            value = dict(value)
        if (domain := self._as_domain(value)) is not None:
            hole = _Hole(path, branch, domain)
            if domain.kind == "sample_from":
                self._functions[hole.place] = hole
            else:
                (self._grids if domain.kind == "grid_search" else self._random).append(hole)
            return hole
        if not self._is_walked(value):
            return value
        items = [self._with_holes(item, (*path, key), branch) for key, item in children(value)]
        if isinstance(value, dict) and type(value) is not dict:
            return _Recast(value, items)
        return rebuilt(value, items)

    def _is_walked(self, value: Any) -> bool:
        """Subclasses of the containers are left as they are unless they hold a domain."""
        return type(value) in (dict, list, tuple) or (
            isinstance(value, (dict, list, tuple)) and self._holds_domain(value)
        )

    def _holds_domain(self, value: Any) -> bool:
        return self._as_domain(value) is not None or any(
            self._holds_domain(item) for _, item in children(value)
        )

    def _fill_picked(self) -> None:
        while self._grids or self._random:
            hole = (self._grids or self._random).popleft()
            hole.content = self._pick(hole.path, hole.branch, hole.domain)
            self._grid_picks += hole.domain.kind == "grid_search"
            if hole.domain.kind in _WITH_OPTIONS:
                index = int(hole.content)
                hole.content = self._with_holes(hole.domain.args[0][index], hole.path, (*hole.branch, index))

    def opened(self, node: Any) -> Any:
        """What stands in a hole, calling its function if that is still to do."""
        while isinstance(node, _Hole):
            if node.content is _UNFILLED:
                self._compute(node)
            node = node.content
        return node

    def filled(self, node: Any) -> Any:
        node = self.opened(node)
        if isinstance(node, _Recast):
            return rebuilt(node.original, [self.filled(item) for item in node.values()])
        if not self._is_walked(node) and not hasattr(node, "_make"):
            return node
        return rebuilt(node, [self.filled(item) for _, item in children(node)])

    def _compute(self, hole: _Hole) -> None:
        name = path_name(hole.path)
        if any(other is hole for other in self._computing):
            cycle = " -> ".join([*(path_name(other.path) for other in self._computing), name])
            raise SpaceError(f"sample_from functions need each other in a circle: {cycle}.", parameter=name)
        if self._computing:
            self._computing[-1].needed.append(hole.place)
        self._computing.append(hole)
        try:
            hole.content = self._with_holes(self._returned(hole), hole.path, (*hole.branch, _COMPUTED))
        except SpaceError:
            raise
        except Exception as error:
            raise SpaceError(
                f"sample_from for {name!r} raised {type(error).__name__}: {error}", parameter=name
            ) from error
        finally:
            self._computing.pop()
        self._fill_picked()

    def _returned(self, hole: _Hole) -> Any:
        """Making a grid of n options anew for each of its n points would cost n squared."""
        (function,) = hole.domain.args
        if self._known and (known := self._known.get(hole.place)):
            for needed in known.needed:  # Their grids come before its own.
                self.opened(self._functions[needed])
            return known.grid
        arguments = [_Spec(self, self.root)] if _takes_argument(function) else []
        with seeded_globals(int(self._draw((*hole.path, "sample_from")) * 2**32)):
            returned = function(*arguments)
        if self._known is None or (grid := self._as_domain(returned)) is None or grid.kind != "grid_search":
            return returned
        if not _holds_lazy(grid):
            self._known[hole.place] = ComputedGrid(grid, self._grid_picks, hole.needed)
        return grid

    def readable(self, node: Any) -> Any:
        """A part of the config, which computes only what is read from it."""
        node = self.opened(node)
        if type(node) is dict and not _awaits_function(node):
            return _Settled({key: self.readable(item) for key, item in node.items()})
        if type(node) in (dict, _Recast):
            return _LazyDict(self, node)
        if type(node) in (list, tuple) and _awaits_function(node):
            return _LazyList(self, node)
        return self.filled(node)


def _holds_lazy(value: Any) -> bool:
    """Whether it refers to parts of the config that are still to be computed."""
    if isinstance(value, _Lazy):
        return True
    has_options = isinstance(value, Placeholder) and value.kind in _WITH_OPTIONS
    parts = value.args[0] if has_options else (item for _, item in children(value))
    return not isinstance(parts, range) and any(map(_holds_lazy, parts))


def _awaits_function(node: Any) -> bool:
    if isinstance(node, _Hole):
        return node.content is _UNFILLED or _awaits_function(node.content)
    return any(_awaits_function(item) for _, item in children(node))


def _takes_argument(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        return False
    return True


def _attribute(part: Mapping[Any, Any], key: str) -> Any:
    if key.startswith("__"):
        raise AttributeError(key)
    if key not in part:
        import difflib  # Not at the top, since `import tune` loads this module.

        close = difflib.get_close_matches(key, list(map(str, part)), n=1)
        raise AttributeError(
            f"the config has no {key!r}." + (f" Did you mean {close[0]!r}?" if close else "")
        )
    return part[key]


class _Settled(dict[Any, Any]):
    """A part with nothing left to compute. It is a real dict, to print, copy or dump."""

    __getattr__ = _attribute


class _Lazy:
    """A part of the config that computes a value only when it is read."""

    def __init__(self, resolver: _Resolver, node: Any) -> None:
        self._resolver = resolver
        self._node = node

    def __getitem__(self, key: Any) -> Any:
        return self._resolver.readable(self._node[key])

    def __len__(self) -> int:
        return len(self._node)


class _LazyList(_Lazy, Sequence[Any]):
    """A list or tuple with a function in it that is still to run."""


class _LazyDict(_Lazy, Mapping[Any, Any]):
    __getattr__ = _attribute

    def __contains__(self, key: object) -> bool:
        return key in self._node

    def __iter__(self) -> Iterator[Any]:
        yield from self._node


class _Spec(_LazyDict):
    """Answers both `spec.config.a` and `config["a"]`."""

    @property
    def config(self) -> _LazyDict:
        return _LazyDict(self._resolver, self._node)

    def __getitem__(self, key: Any) -> Any:
        return self.config if key == "config" and key not in self._node else super().__getitem__(key)
