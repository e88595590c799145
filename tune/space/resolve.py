"""The one decoder: fills a tree's domains with values, `sample_from` functions by dependency."""

from __future__ import annotations

import difflib
import inspect
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tune.space.domains import Choice, Domain, Function, Grid, Numeric, SpaceError
from tune.space.global_random import seeded_globals
from tune.space.tree import Branch, Path, as_domain, children, holds_domain, path_name, rebuilt

Pick = Callable[[Path, Branch, Numeric | Choice], float]
"""Gives a number for a numeric domain, and an option's index for a choice."""

Draw = Callable[[Path], float]
"""Gives a random number in [0, 1) for a place in the config."""

Place = tuple[Path, Branch]

_UNFILLED: Any = object()
_COMPUTED = -1
"""In a branch, marks what a function returned."""


@dataclass(frozen=True, slots=True)
class ComputedGrid:
    """What a function returned. It would do so again while the first `picks` grids keep their options."""

    grid: Grid
    picks: int
    needed: list[Place]
    """The functions that ran because it read their values, in order."""


def resolve(tree: Any, pick: Pick, draw: Draw, known: dict[Place, ComputedGrid] | None = None) -> Any:
    """Grids are picked first, then other domains; functions run last, each with seeded global generators.

    A function that is in `known` is not called. One that returns a grid is added to it.
    """
    return _Resolver(tree, pick, draw, known).run()


def sample(domain: Domain, config: Mapping[str, Any], uniform: Callable[[], float]) -> Any:
    place = f"<{domain.kind}>"
    resolved = resolve(
        {**config, place: domain}, lambda _path, _branch, leaf: leaf.from_unit(uniform()), lambda _: uniform()
    )
    return resolved[place]


@dataclass(slots=True)
class _Hole:
    path: Path
    branch: Branch
    domain: Domain
    content: Any = _UNFILLED
    needed: list[Place] = field(default_factory=list)


class _Recast(dict[Any, Any]):
    """Stands in for a subclass of dict until its holes are filled."""

    def __init__(self, original: dict[Any, Any], items: list[Any]) -> None:
        super().__init__(zip(original, items, strict=True))
        self.original = original


class _Resolver:
    def __init__(self, tree: Any, pick: Pick, draw: Draw, known: dict[Place, ComputedGrid] | None) -> None:
        self._pick, self._draw, self._known = pick, draw, known
        self._grid_picks = 0
        self._functions: dict[Place, _Hole] = {}
        self._grids: deque[_Hole] = deque()
        self._random: deque[_Hole] = deque()
        self._computing: list[_Hole] = []
        self._root = self._with_holes(tree, (), ())

    def run(self) -> Any:
        self._fill_picked()
        return self.filled(self._root)

    def _with_holes(self, value: Any, path: Path, branch: Branch) -> Any:
        if isinstance(value, _DictView | _ListView):
            return self.filled(value._node)
        if isinstance(value, _Settled):
            value = dict(value)
        if (domain := as_domain(value)) is not None:
            hole = _Hole(path, branch, domain)
            if isinstance(domain, Function):
                self._functions[path, branch] = hole
            else:
                (self._grids if isinstance(domain, Grid) else self._random).append(hole)
            return hole
        if not _is_walked(value):
            return value
        items = [self._with_holes(item, (*path, key), branch) for key, item in children(value)]
        if isinstance(value, dict) and type(value) is not dict:
            return _Recast(value, items)
        return rebuilt(value, items)

    def _fill_picked(self) -> None:
        while self._grids or self._random:
            hole = (self._grids or self._random).popleft()
            assert isinstance(hole.domain, Numeric | Choice)
            hole.content = self._pick(hole.path, hole.branch, hole.domain)
            self._grid_picks += isinstance(hole.domain, Grid)
            if isinstance(hole.domain, Choice):
                index = int(hole.content)
                hole.content = self._with_holes(
                    hole.domain.categories[index], hole.path, (*hole.branch, index)
                )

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
        if not _is_walked(node) and not hasattr(node, "_make"):
            return node
        return rebuilt(node, [self.filled(item) for _, item in children(node)])

    def _compute(self, hole: _Hole) -> None:
        name = path_name(hole.path)
        if any(other is hole for other in self._computing):
            cycle = " -> ".join([*(path_name(other.path) for other in self._computing), name])
            raise SpaceError(f"sample_from functions need each other in a circle: {cycle}.")
        if self._computing:
            self._computing[-1].needed.append((hole.path, hole.branch))
        self._computing.append(hole)
        try:
            content = self._with_holes(self._returned(hole), hole.path, (*hole.branch, _COMPUTED))
        except SpaceError:
            raise
        except Exception as error:
            raise SpaceError(f"sample_from for {name!r} raised {type(error).__name__}: {error}") from error
        finally:
            self._computing.pop()
        hole.content = content
        self._fill_picked()

    def _returned(self, hole: _Hole) -> Any:
        """Making a grid of n options anew for each of its n points would cost n squared."""
        assert isinstance(hole.domain, Function)
        place, function = (hole.path, hole.branch), hole.domain.function
        if self._known and (known := self._known.get(place)):
            for needed in known.needed:  # Their grids come before its own.
                self.opened(self._functions[needed])
            return known.grid
        arguments = [_Spec(self, self._root)] if _takes_argument(function) else []
        with seeded_globals(int(self._draw((*hole.path, "sample_from")) * 2**32)):
            returned = function(*arguments)
        if self._known is None or not isinstance(grid := as_domain(returned), Grid):
            return returned
        if not _holds_view(grid):
            self._known[place] = ComputedGrid(grid, self._grid_picks, hole.needed)
        return grid

    def view(self, node: Any) -> Any:
        """A part of the config, which computes only what is read from it."""
        node = self.opened(node)
        if type(node) is dict and not _awaits_function(node):
            return _Settled({key: self.view(item) for key, item in node.items()})
        if type(node) in (dict, _Recast):
            return _DictView(self, node)
        if type(node) in (list, tuple) and _awaits_function(node):
            return _ListView(self, node)
        return self.filled(node)


def _holds_view(value: Any) -> bool:
    """Whether it refers to parts of the config that are still to be computed."""
    if isinstance(value, _DictView | _ListView):
        return True
    parts = value.categories if isinstance(value, Choice) else (item for _, item in children(value))
    return not isinstance(parts, range) and any(map(_holds_view, parts))


def _is_walked(value: Any) -> bool:
    """Subclasses of the containers are left as they are unless they hold a domain."""
    return type(value) in (dict, list, tuple) or (
        isinstance(value, dict | list | tuple) and holds_domain(value)
    )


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
        close = difflib.get_close_matches(key, list(map(str, part)), n=1)
        raise AttributeError(
            f"the config has no {key!r}." + (f" Did you mean {close[0]!r}?" if close else "")
        )
    return part[key]


class _Settled(dict[Any, Any]):
    """A part with nothing left to compute. It is a real dict, to print, copy or dump."""

    def __getattr__(self, key: str) -> Any:
        return _attribute(self, key)


class _DictView(Mapping[Any, Any]):
    def __init__(self, resolver: _Resolver, node: dict[Any, Any]) -> None:
        self._resolver, self._node = resolver, node

    def __getitem__(self, key: Any) -> Any:
        return self._resolver.view(self._node[key])

    def __getattr__(self, key: str) -> Any:
        return _attribute(self, key)

    def __contains__(self, key: object) -> bool:
        return key in self._node

    def __iter__(self) -> Iterator[Any]:
        return iter(self._node)

    def __len__(self) -> int:
        return len(self._node)


class _Spec(_DictView):
    """Answers both `spec.config.a` and `config["a"]`."""

    @property
    def config(self) -> _DictView:
        return _DictView(self._resolver, self._node)

    def __getitem__(self, key: Any) -> Any:
        return self.config if key == "config" and key not in self._node else super().__getitem__(key)


class _ListView(Sequence[Any]):
    def __init__(self, resolver: _Resolver, node: Sequence[Any]) -> None:
        self._resolver, self._node = resolver, node

    def __getitem__(self, index: Any) -> Any:
        return self._resolver.view(self._node[index])

    def __len__(self) -> int:
        return len(self._node)
