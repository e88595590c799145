"""What the adapters to other libraries share."""

from __future__ import annotations

import importlib
import math
from abc import abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tune.core.errors import ConfigError, needing
from tune.core.policy import PerObjective, RunContext
from tune.core.searcher import Folders
from tune.models.arrays import Array
from tune.models.threads import one_blas_thread
from tune.search._encoding import Column
from tune.search._evidence import estimated_losses
from tune.search._foreign_domains import storable
from tune.search._given_points import nested
from tune.search._model_based import Configs, ModelBasedSearcher
from tune.search._replicates import ConfigStatus
from tune.search._search_data import Observation
from tune.space.domains import Choice, Stepped
from tune.space.paths import path_name
from tune.space.space import Point, Space
from tune.space.tree import constants_in, holds_domain
from tune.space.values import merged, native

_LIBRARY_RANGES = ("hyperopt.pyll", "nevergrad.parametrization", "optuna.distributions", "skopt.space")


def require(module: str, package: str, searcher: str) -> Any:
    """Imports an adapter's library, or raises an error that says what to install."""
    with needing(searcher, package, package):
        return importlib.import_module(module)


@dataclass(frozen=True)
class Axis:
    """A parameter as a library sees it: a float in [0, 1], or an index, with or without an order.

    So no library rounds a value, changes its type or is handed an object that it cannot hold.
    """

    place: int
    column: Column
    kind: Literal["float", "index", "option"]
    count: int

    @property
    def name(self) -> str:
        """A name that sorts as the axes do."""
        return f"x{self.place:04d}"

    def to_library(self, row: Array) -> float:
        """An inactive or unknown parameter stands at a fixed value."""
        entry = float(row[self.place])
        if self.kind == "float":
            return 0.5 if math.isnan(entry) else min(max(entry, 0.0), 1.0)
        if math.isnan(entry):
            return 0 if self.kind == "option" else self.count // 2
        return int(entry * self.count if self.column.is_ordered else entry)

    def to_unit(self, value: float) -> float:
        """The position in [0, 1] of a library's value."""
        return float(value) if self.kind == "float" else (int(value) + 0.5) / self.count

    def to_real(self, value: float) -> float:
        """For a library without whole numbers: an index as its place in [0, 1]. An option stays an index."""
        return value if self.kind == "option" else self.to_unit(value)

    def from_real(self, real: float) -> float:
        """The inverse of `to_real`."""
        return min(int(real * self.count), self.count - 1) if self.kind == "index" else real


def _axis(place: int, column: Column) -> Axis:
    domain = column.domain
    if isinstance(domain, Choice) and not isinstance(domain.categories, range):
        return Axis(place, column, "option", domain.count)
    is_even = isinstance(domain, Choice) or (isinstance(domain, Stepped) and not domain.log)
    if is_even and domain.count is not None and domain.count < 2**31:
        return Axis(place, column, "index", domain.count)
    return Axis(place, column, "float", 0)


class Adapter(ModelBasedSearcher):
    """A searcher whose model is another library's. A resumed one is rebuilt from the past trials."""

    def __init__(
        self,
        space: Any,
        metric: PerObjective | None,
        mode: PerObjective | None,
        points_to_evaluate: Configs | None,
        seed: int | None,
        warm_start: Folders | None,
        max_concurrent: int | None,
        evaluated_rewards: Sequence[Any] | None = None,
    ) -> None:
        super().__init__(metric, mode, points_to_evaluate, seed, warm_start, max_concurrent)
        if not isinstance(evaluated_rewards, Iterable | None):
            raise ConfigError(f"evaluated_rewards must be a list, not {evaluated_rewards!r}.")
        self.space = space
        self.evaluated_rewards = rewards = None if evaluated_rewards is None else list(evaluated_rewards)
        if rewards is not None and len(rewards) != len(self.points_to_evaluate):
            raise ConfigError(
                f"evaluated_rewards has {len(rewards)} values for {len(self.points_to_evaluate)} "
                "points_to_evaluate. Give one for each."
            )

    @abstractmethod
    def _translate(self, space: Any) -> dict[str, Any]:
        """The library's own form of a space, in our domains."""

    @abstractmethod
    def _ask(self, seed: int) -> Point | None:
        """The library's next point. It may be one that was tried."""

    def _own_ranges(self) -> dict[str, Any]:
        own: dict[str, Any] = {}
        self._translated: dict[str, Any] = {}
        self._drawn_by_library: Collection[str] = ()
        """The parameters that the library draws from its own form of the space. They have no axis."""
        if isinstance(self.space, Mapping) and holds_domain(dict(self.space)):
            own = dict(self.space)
        elif self.space is not None:
            own = self._translated = self._translate(self.space)
        for path, value in constants_in(merged(self.context.space.tree, own)):
            if type(value).__module__.startswith(_LIBRARY_RANGES):
                raise ConfigError(
                    f"{type(self).__name__} would take the library's range at {path_name(path)!r} for a "
                    "constant. A library's own ranges go in the space= of its searcher, and tune's in the "
                    "config."
                )
        return own

    def _forget_pooled(self) -> None:
        """Nothing, for a library that is fitted afresh each time."""

    def _whole_space(self, config: Space) -> Space:
        return Space(merged(self._space.tree, storable(self._translated)))

    def setup(self, context: RunContext) -> None:
        super().setup(context)
        self._axes = [
            _axis(place, column)
            for place, column in enumerate(self._data.encoding.columns)
            if column.count != 1 and self._space.parameters[place].name not in self._drawn_by_library
        ]
        self._tell_anew()
        if self.evaluated_rewards is not None:
            self._waiting.clear()
            for point, reward in zip(self.points_to_evaluate, self.evaluated_rewards, strict=True):
                self._data.add_finished(nested(point, self._space.tree), self._as_result(reward))

    def _as_result(self, reward: Any) -> dict[str, Any]:
        metrics = [objective.metric for objective in self._data.objectives]
        values = [native(value) for value in (reward if isinstance(reward, Iterable) else [reward])]
        if len(values) != len(metrics) or not all(isinstance(value, int | float) for value in values):
            raise ConfigError(f"evaluated_rewards has {reward!r}, which is no value of {', '.join(metrics)}.")
        return dict(zip(metrics, values, strict=True))

    def _choose(self, seed: int) -> Point | None:
        if not self._axes and not self._drawn_by_library:
            return None
        with one_blas_thread():
            point = self._ask(seed)
        if point is None or not self._data.is_taken(point):
            return point
        return self._near(point, seed)

    def _near(self, point: Point, seed: int) -> Point | None:
        """An untried point. A library that repeats itself has found a good place, so stay close to it."""
        encoding = self._data.encoding
        row = encoding.nearby(encoding.row(point), self._data.taken_rows, np.random.default_rng(seed))
        return None if row is None else encoding.point(row)

    def _has_ended_configs(self, count: int) -> bool:
        return self._data.count(ConfigStatus.FINAL, ConfigStatus.EARLY, ConfigStatus.FAILED) >= count

    def _point(self, values: Sequence[float], drawn: Point | None = None) -> Point:
        """The point for a library's value on each axis, and for those that it has `drawn` by itself."""
        encoding = self._data.encoding
        units = np.full((1, encoding.width), 0.5)
        for axis, value in zip(self._axes, values, strict=True):
            units[0, axis.place] = axis.to_unit(value)
        drawn = drawn or {}
        for place, parameter in enumerate(encoding.parameters):
            if parameter.name in drawn and not encoding.ordered[place]:  # Others may depend on it.
                units[0, place] = (drawn[parameter.name] + 0.5) / encoding.counts[place]
        return encoding.point(encoding.rows(units)[0]) | drawn

    def _values(self, row: Array) -> list[float]:
        return [axis.to_library(row) for axis in self._axes]

    def _table(self) -> tuple[Array, Array]:
        """Rows and finite losses, for a library that is fitted afresh each time.

        A failure counts as the worst loss. A pending trial counts as the median one, so that the library
        looks elsewhere.
        """
        losses = estimated_losses(self._data)[:, 0]
        finite = losses[np.isfinite(losses)]
        if not len(finite):
            return self._data.rows[:0], finite
        losses[self._data.statuses == ConfigStatus.FAILED] = worse_than(finite)
        losses[self._data.statuses == ConfigStatus.PENDING] = np.median(finite)
        known = ~np.isnan(losses)
        return self._data.rows[known], losses[known]

    def _tell_anew(self) -> None:
        self._untold: list[Observation] = []
        self._observations_seen = 0

    def _newly_ended(self, asked: Observation | None = None) -> list[Observation]:
        """Each observation once, when its trials are over, for a library that cannot take a value back.

        While a past is replayed, only those that had ended when the library was `asked` for that observation.
        """
        count = len(self._data.observations) if asked is None else asked.index
        heard = self._data.ended_count if asked is None else asked.note["asked"]["heard"]
        unheard = self._untold + self._data.observations[self._observations_seen : count]
        self._observations_seen = count
        self._untold = [each for each in unheard if not each.has_ended or each.ended_at > heard]
        return [each for each in unheard if each.has_ended and each.ended_at <= heard]

    def _note_asking(self, algorithm: str, **details: Any) -> None:
        """Journals that an algorithm with a state was asked, so that a resume can replay the calls."""
        self._note["asked"] = {"of": algorithm, "heard": self._data.ended_count, **details}

    def _asked_of(self, algorithm: str) -> list[Observation]:
        return [item for item in self._data.observations if item.note.get("asked", {}).get("of") == algorithm]


def worse_than(losses: Array) -> float:
    """A loss that is worse than all of these, even if they are equal."""
    return float(losses.max() + 0.1 * (np.ptp(losses) or abs(losses.max()) or 1.0))
