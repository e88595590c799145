"""The gradient-free optimizers of Nevergrad."""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from tune.core.errors import ConfigError, TuneError, did_you_mean
from tune.core.events import Event, RunEnded
from tune.core.trial import Trial
from tune.search._adapter import Adapter, Axis, require, worst_of
from tune.search._evidence import estimated_losses
from tune.search._history import Key, Outcome, Record, key_of
from tune.search._model_based import Configs, Folder, SearchOver
from tune.search._nevergrad_space import OwnSpace
from tune.space.global_random import seeded_globals
from tune.space.space import Point

__all__ = ["NevergradSearch"]

_MOST_ASKS = 10
_MOST_MOVES = 80
_HOPELESS = 1e10
"""A failure's loss while there is none to compare with. Nevergrad clips at this."""
_KNOWN_TO_WORK = ("OnePlusOne", "TwoPointsDE", "CMA", "PSO", "TBPSA")


class NevergradSearch(Adapter):
    """One of Nevergrad's optimizers.

    Args:
        optimizer: Its name, its class or a configured optimizer. An instance stands for its class, its
            settings, its callbacks and its parametrization; `space` then names an array's entries.
        optimizer_kwargs: For its constructor. `budget` and `num_workers` are the run's unless given.
            The search ends at a given `budget`.
        space: An `ng.p.Dict`, an `ng.p.Instrumentation` with keywords, or a dict of parameters.
        metric: The result to optimize, if not the run's.
        mode: "min" or "max", if not the run's.
        points_to_evaluate: Configs to try first.
        seed: The seed of the parametrization's `random_state`, in place of one from the run's.
        warm_start: The folder of an earlier experiment to learn from.
        max_concurrent: The most trials to run at once.
    """

    def __init__(
        self,
        optimizer: Any = "OnePlusOne",
        optimizer_kwargs: Mapping[str, Any] | None = None,
        space: Any = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: Configs | None = None,
        *,
        seed: int | None = None,
        warm_start: Folder | None = None,
        max_concurrent: int | None = None,
    ) -> None:
        ng = require("nevergrad", "nevergrad", type(self).__name__)
        if not isinstance(optimizer_kwargs, Mapping | None):
            raise ConfigError(
                f"optimizer_kwargs must be a dict, not {optimizer_kwargs!r}. A space goes in space=."
            )
        self.optimizer_kwargs = dict(optimizer_kwargs or {})
        self._names, self._callbacks = None, {}
        if isinstance(optimizer, ng.optimizers.base.Optimizer):
            space, self._names, self._callbacks = optimizer.parametrization, space, optimizer._callbacks
            self.optimizer_kwargs = {
                "budget": optimizer.budget,
                "num_workers": optimizer.num_workers,
            } | self.optimizer_kwargs
            optimizer = getattr(optimizer, "_configured_optimizer", type(optimizer))
        registry = ng.optimizers.registry
        if not callable(optimizer) and not (isinstance(optimizer, str) and optimizer in registry):
            likely = difflib.get_close_matches(str(optimizer), registry) or _KNOWN_TO_WORK  # It has hundreds.
            raise ConfigError(f"Nevergrad has no optimizer {optimizer!r}.{did_you_mean(optimizer, likely)}")
        super().__init__(space, metric, mode, points_to_evaluate, seed, warm_start, max_concurrent)
        self._factory = registry[optimizer] if isinstance(optimizer, str) else optimizer
        self.optimizer = str(getattr(self._factory, "__name__", None) or self._factory)
        if getattr(self._factory, "no_parallelization", False):
            self.max_concurrent = 1

    def _own_ranges(self) -> dict[str, Any]:
        self._own: OwnSpace | None = None
        return super()._own_ranges()

    def _translate(self, space: Any) -> dict[str, Any]:
        self._own = OwnSpace(space, self._names)
        return self._own.tree

    def _start(self) -> None:
        self._optimizer: Any = None
        self._asked: dict[Key, Any] = {}
        if self._own is not None:
            self._own.find_in(self._space)
            self._drawn_by_library = {item.name for item in self._own.parameters}
            self._own = self._own if self._drawn_by_library else None

    def observe(self, event: Event, trial: Trial | None) -> None:
        super().observe(event, trial)
        if isinstance(event, RunEnded):
            self._optimizer = None  # Some optimizers keep a thread until they are dropped.

    def _ask(self, seed: int) -> Point | None:
        from nevergrad.common.errors import NevergradEarlyStopping

        if (budget := self.optimizer_kwargs.get("budget")) is not None and self._history.configs >= budget:
            raise SearchOver(f"Nevergrad's {self.optimizer} has used its budget of {budget}")
        try:
            if self._optimizer is None:
                self._start_optimizer()
            ended = self._newly_ended()
            losses = self._losses() if ended or self._optimizer.no_parallelization else []
            self._note_asking(self.optimizer, **_estimates(ended, losses))
            return self._turn(seed, ended, losses, self._history.taken)
        except NevergradEarlyStopping:
            raise SearchOver(f"A callback has stopped Nevergrad's {self.optimizer}") from None
        except Exception as error:
            self._optimizer = None
            lack = "" if budget or self.context.num_samples else ", which may need a budget"
            raise TuneError(
                f"Nevergrad's {self.optimizer} raised {type(error).__name__}: {error}. "
                f"Check optimizer_kwargs{lack}, or resume with another optimizer, such as "
                f"{', '.join(_KNOWN_TO_WORK)}."
            ) from error

    def _start_optimizer(self) -> None:
        self._new_optimizer()
        if not self._rehearse():
            self._new_optimizer()
        for name, callbacks in self._callbacks.items():
            for callback in callbacks:
                self._optimizer.register_callback(name, callback)

    def _new_optimizer(self) -> None:
        seed = self._seed_for(0) if self.seed is None else self.seed
        workers = min(self.context.parallelism, self.max_concurrent or self.context.parallelism)
        settings = {"budget": self.context.num_samples, "num_workers": workers}
        settings |= {name: value for name, value in self.optimizer_kwargs.items() if value is not None}
        with _quietly(seed):
            self._optimizer = self._factory(parametrization=self._parametrization(seed), **settings)
        self._asked.clear()
        self._tell_anew()

    def _parametrization(self, seed: int) -> Any:
        """The user's alone, or a tuple of the axes and then the user's."""
        import nevergrad as ng

        own = [] if self._own is None else [self._own.copy()]
        whole = ng.p.Tuple(*map(_parameter, self._axes), *own) if self._axes else own[0]
        whole.random_state = np.random.RandomState(seed % 2**32)
        return whole

    def _rehearse(self) -> bool:
        """Repeats the calls of earlier runs, to restore populations and step sizes. False if it cannot."""
        asked, records = self._asked_of(self.optimizer), self._history.records
        losses, taken, counted = self._losses() if asked else [], set[Key](), 0
        for record in asked:
            assert record.number is not None
            taken.update(key_of(earlier.point) for earlier in records[counted : record.index])
            counted, ended = record.index, self._newly_ended(record)
            for each in ended:
                if each.outcome is not Outcome.FINAL:
                    noted = record.note["asked"].get("estimates", {})
                    losses[each.index] = noted.get(str(each.number), losses[each.index])
            point = self._turn(self._seed_for(record.number), ended, losses, taken)
            if point is not None and point != record.point and key_of(point) in self._asked:
                # Something was edited. A method that plans its own path cannot be led along another.
                if self._optimizer.no_parallelization:
                    return False
                self._redirect(self._asked.pop(key_of(point)), record.point)
        return True

    def _redirect(self, candidate: Any, point: Point) -> None:
        """Lets a trial that was run take a candidate's place in the optimizer."""
        if self._write(twin := candidate.copy(), point):
            twin.uid, twin._meta = candidate.uid, candidate._meta
            self._asked[key_of(point)] = twin

    def _turn(
        self, seed: int, ended: list[Record], losses: list[float], taken: Collection[Key]
    ) -> Point | None:
        """Tells what has ended, and asks until there is a new point."""
        optimizer, point = self._optimizer, None
        with _quietly(seed):
            for record in ended:
                self._tell_of(record, losses[record.index])
            # One that plans its own path may first retrace the history.
            for _ in range(_MOST_ASKS + (len(taken) if optimizer.no_parallelization else 0)):
                if optimizer.one_shot and optimizer.budget and optimizer.num_ask >= optimizer.budget:
                    break
                point = self._read(candidate := optimizer.ask())
                if key_of(point) not in taken:
                    self._asked[key_of(point)] = candidate
                    break
                # Others are not told of a repeat: they trust a point told twice over a better one told once.
                if optimizer.no_parallelization:
                    same = (losses[record.index] for record in self._history.records if record.point == point)
                    self._tell(candidate, next(same, _HOPELESS))
        return point

    def _own_part(self, candidate: Any) -> Any:
        return candidate[len(self._axes)] if self._axes else candidate

    def _read(self, candidate: Any) -> Point:
        values = [axis.from_real(candidate[place].value) for place, axis in enumerate(self._axes)]
        return self._point(values, None if self._own is None else self._own.read(self._own_part(candidate)))

    def _write(self, candidate: Any, point: Point) -> bool:
        """False if the parametrization cannot take the point."""
        if self._axes:
            row = self._history.encoding.row(point)
            for place, axis in enumerate(self._axes):
                candidate[place].value = axis.to_real(axis.to_library(row))
        try:
            if self._own is not None:
                self._own.write(self._own_part(candidate), point)
        except ValueError:
            return False
        return True

    def _allows(self, point: Point) -> bool:
        if self._own is None:
            return True
        if (candidate := self._asked.get(key_of(point))) is None:
            candidate = self._parametrization(0)  # Its own random state leaves the optimizer's as it is.
            if not self._write(candidate, point):
                return False
        return bool(candidate.satisfies_constraints())

    def _near(self, point: Point, seed: int) -> Point | None:
        """Moves by Nevergrad's own steps, which have a size where a range has no ends."""
        if self._own is not None and self._write(centre := self._parametrization(seed), point):
            generator = np.random.default_rng(seed)
            for size in np.geomspace(0.05, 1e4, _MOST_MOVES):
                steps = size * generator.standard_normal(centre.dimension)
                moved = self._read(centre.spawn_child().set_standardized_data(steps))
                if not self._history.is_taken(moved) and self._allows(moved):
                    return moved
        return super()._near(point, seed)

    def _losses(self) -> list[float]:
        """By record. One without a finite loss has the worst."""
        losses = estimated_losses(self._history)[:, 0]
        known = np.isfinite(losses)
        worst = worst_of(losses[known]) if known.any() else _HOPELESS
        return [*np.where(known, losses, worst).tolist()]

    def _tell_of(self, record: Record, loss: float) -> None:
        if (candidate := self._asked.pop(key_of(record.point), None)) is None:
            candidate = self._optimizer.parametrization.spawn_child()
            if record.outcome is Outcome.UNKNOWN or not self._write(candidate, record.point):
                return
        self._tell(candidate, loss)

    def _tell(self, candidate: Any, loss: float) -> None:
        from nevergrad.common.errors import TellNotAskedNotSupportedError

        try:
            self._optimizer.tell(candidate, loss)
        except TellNotAskedNotSupportedError:
            self.context.notify(
                f"Nevergrad's {self.optimizer} cannot learn from trials that it did not suggest, such as "
                "given points and another searcher's. OnePlusOne and TwoPointsDE can."
            )


@contextmanager
def _quietly(seed: int) -> Iterator[None]:
    # Nevergrad draws from numpy's global generator too.
    with seeded_globals(seed), warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="nevergrad|cma")
        yield


def _estimates(ended: list[Record], losses: list[float]) -> dict[str, Any]:
    """What stands for the loss of a stopped or failed trial moves with later results, so it is journalled."""
    estimates = {
        str(record.number): losses[record.index]
        for record in ended
        if record.outcome is not Outcome.FINAL and record.number is not None
    }
    return {"estimates": estimates} if estimates else {}


def _parameter(axis: Axis) -> Any:
    import nevergrad as ng

    return ng.p.Choice(range(axis.count)) if axis.kind == "option" else ng.p.Scalar(lower=0.0, upper=1.0)
