"""A Nevergrad parametrization as our domains, with the place in it of each one's value."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from statistics import NormalDist
from typing import Any

import numpy as np

from tune.core.errors import ConfigError
from tune.search._foreign_domains import Computed
from tune.space import constructors
from tune.space.domains import Domain, Numeric
from tune.space.space import Parameter, Point, Space

Route = tuple[Any, ...]
"""The keys that lead from a parametrization to one of its arrays."""


class OwnSpace:
    """Nevergrad searches the parametrization itself. The domains are for the journal and the results."""

    def __init__(self, given: Any, names: Any) -> None:
        self.root = _as_parameter(given)
        """The user's own, so an optimizer gets a copy."""
        self._places: dict[int, tuple[Route, int]] = {}
        self.parameters: list[Parameter] = []
        tree = self._tree("space", self.root, ())
        self.tree: dict[str, Any] = tree if names is None else _with_names(tree, names)
        if not isinstance(self.tree, dict):
            raise ConfigError("NevergradSearch's space needs names, as in ng.p.Dict(x=ng.p.Scalar()).")

    def find_in(self, space: Space) -> None:
        """Notes which parameters of the whole space came from this parametrization."""
        self.parameters = [item for item in space.parameters if id(item.domain) in self._places]

    def read(self, candidate: Any) -> Point:
        """Inactive parameters are left unread: reading a choice draws a random number."""
        point: Point = {}
        for item in self.parameters:
            if item.is_active(point):
                route, index = self._places[id(item.domain)]
                value = np.ravel(reduce(getitem, route, candidate).value)[index].item()
                point[item.name] = (
                    item.domain.nearest(value) if isinstance(item.domain, Numeric) else int(value)
                )
        return point

    def write(self, candidate: Any, point: Point) -> None:
        """Raises ValueError for a value that the parametrization cannot take."""
        entries: dict[Route, dict[int, float]] = {}
        for item in self.parameters:
            if item.name in point:
                route, index = self._places[id(item.domain)]
                entries.setdefault(route, {})[index] = point[item.name]
        for route, values in entries.items():
            data = reduce(getitem, route, candidate)
            array = np.array(data.value)
            array.flat[list(values)] = list(values.values())
            data.value = array if array.ndim else array.item()

    def _tree(self, name: str, given: Any, route: Route) -> Any:
        from nevergrad import p

        if isinstance(given, p.Instrumentation):
            if len(given[0]) and len(given[1]):
                raise ConfigError("In NevergradSearch's space, give an Instrumentation keywords only.")
            part = 0 if len(given[0]) else 1
            return self._tree(name, given[part], (*route, part))
        if isinstance(given, p.Choice | p.TransitionChoice):
            choices = [
                self._placed(
                    constructors.choice(self._tree(name, given.choices, (*route, "choices"))),
                    (*route, "indices"),
                    index,
                )
                for index in range(given._repetitions or 1)
            ]
            return choices[0] if given._repetitions is None else tuple(choices)
        if isinstance(given, p.Tuple):
            return tuple(self._tree(name, item, (*route, index)) for index, item in enumerate(given))
        if isinstance(given, p.Dict):
            return {key: self._tree(key, item, (*route, key)) for key, item in given.items()}
        if isinstance(given, p.Data):
            domains = np.empty(np.size(given.value), dtype=object)
            domains[:] = [
                self._placed(_number(name, given, index), route, index) for index in range(domains.size)
            ]
            return domains.reshape(np.shape(given.value)).tolist()
        return given.value if isinstance(given, p.Constant) else given

    def _placed(self, domain: Domain, route: Route, index: int) -> Domain:
        self._places[id(domain)] = route, index
        return domain


def _as_parameter(given: Any) -> Any:
    from nevergrad import p

    if isinstance(given, Mapping) and all(isinstance(key, str) for key in given):
        return p.Dict(**{key: _as_parameter(item) for key, item in given.items()})
    return given


def _with_names(entries: Any, names: Any) -> dict[str, Any]:
    if not (isinstance(names, list | tuple) and isinstance(entries, list | tuple)) or len(entries) != len(
        names
    ):
        raise ConfigError(
            "Beside an optimizer instance, space must list a name for each entry of its array. "
            "To search another space, give the optimizer's class."
        )
    return dict(zip(names, entries, strict=True))


def _number(name: str, data: Any, index: int) -> Domain:
    """A domain that holds every value that an entry of an array can take."""

    def entry(values: Any) -> Any:
        return np.broadcast_to(values, np.shape(data.value) or 1).flat[index].item()

    # Nevergrad has no public way to ask what is computed from a parameter.
    operations = {type(layer).__name__ for layer in data._layers if hasattr(layer, "forward")}
    lower: Any = -math.inf if data.bounds[0] is None else entry(data.bounds[0])
    upper: Any = math.inf if data.bounds[1] is None else entry(data.bounds[1])
    integer = isinstance(start := entry(data.value), int)
    if integer:
        lower, upper = (round(bound) if math.isfinite(bound) else bound for bound in (lower, upper))
    if math.isfinite(lower) and math.isfinite(upper) and "Power" not in operations:
        lower, upper = sorted((lower, upper))
        if "Exponent" in operations and lower > 0:
            return (constructors.qlograndint if integer else constructors.loguniform)(lower, upper)
        return (constructors.qrandint if integer else constructors.uniform)(lower, upper)
    if not (operations or integer or math.isfinite(lower) or math.isfinite(upper)):
        return constructors.randn(start, entry(data.sigma.value))
    if operations:  # They may turn a bound round, and a power hides one.
        lower = 0 if operations == {"Exponent"} else -math.inf
        upper = math.inf

    def at(unit: float) -> Any:
        steps = np.full(data.dimension, NormalDist().inv_cdf(unit))
        return entry(data.copy().set_standardized_data(steps, reference=data).value)

    return Computed(name, at, lower, upper, integer=integer)
