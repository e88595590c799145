"""Lazy expansion of a space's grids."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tune.space.domains import Choice, Function, Grid, Numeric, as_domain
from tune.space.paths import Branch, Path, path_name
from tune.space.resolve import ComputedGrid, Place, resolve
from tune.space.tree import conditional_options, domains_in

GridPoint = dict[str, str]
"""For each grid axis, by its path, the key of the option taken."""

GridDraw = Callable[[GridPoint, Path], float]
"""A random number in [0, 1), fixed by the grid options taken so far and the place in the config."""


def expand(tree: Any, draw: GridDraw) -> Iterator[tuple[GridPoint, dict[str, Any]]]:
    """One config for each grid point. Grids that a choice or a function leads to are expanded too."""
    indices: list[int] = []
    known: dict[Place, ComputedGrid] = {}
    while True:
        point, config, sizes = _at(tree, indices, draw, known)
        yield point, config
        indices = (indices + [0] * len(sizes))[: len(sizes)]
        while indices and indices[-1] + 1 >= sizes[len(indices) - 1]:
            indices.pop()
        if not indices:
            return
        indices[-1] += 1
        known = {place: each for place, each in known.items() if each.picks < len(indices)}


def _at(
    tree: Any, indices: list[int], draw: GridDraw, known: dict[Place, ComputedGrid]
) -> tuple[GridPoint, dict[str, Any], list[int]]:
    point: GridPoint = {}
    sizes: list[int] = []

    def pick(path: Path, branch: Branch, domain: Numeric | Choice) -> float:
        if not isinstance(domain, Grid):
            # The branch's depth keeps a choice and a domain that is one of its options independent.
            return domain.from_unit(draw(point, (*path, len(branch))))
        index = min(indices[len(sizes)], domain.count - 1) if len(sizes) < len(indices) else 0
        sizes.append(domain.count)
        name = path_name(path)
        point[name] = point.get(name, "") + domain.key(index)
        return index

    config = resolve(tree, as_domain, pick, lambda path: draw(point, path), known)
    return point, config, sizes


def grid_size(tree: Any) -> int | None:
    """The number of grid points, or None if it depends on what is drawn or computed."""
    size = 1
    for _, domain in domains_in(tree):
        if isinstance(domain, Function) and _mentions_grid(getattr(domain.function, "__code__", None)):
            return None
        if not isinstance(domain, Choice):
            continue
        below = [grid_size(option) for _, option in conditional_options(domain)]
        known = [size for size in below if size is not None]
        if len(known) < len(below) or (not isinstance(domain, Grid) and set(known) - {1}):
            return None
        if isinstance(domain, Grid):
            size *= domain.count - len(known) + sum(known)
    return size


def _mentions_grid(code: Any) -> bool:
    """Read from the code, because calling a user's function an extra time could change what it gives."""
    if not hasattr(code, "co_names"):
        return bool(code == "grid_search")
    return "grid_search" in code.co_names or any(map(_mentions_grid, code.co_consts))
