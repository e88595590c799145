"""What Ray Tune makes of a result: `done`, `should_checkpoint`, and increments to add up."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any
from weakref import WeakKeyDictionary

from tune.compat.notices import warn_of_no_effect
from tune.compat.old_classes import restored_metrics, totals_after
from tune.compat.session import checkpoint_dir
from tune.worker import session
from tune.worker.trainable import Trainable, overrides, save_into

_totals: WeakKeyDictionary[session.Session, Mapping[str, Any]] = WeakKeyDictionary()


def as_ray_reads(result: Any) -> Any:
    """With `done` as a bool, and with `timesteps_total` and `episodes_total` if it has their increments."""
    if not isinstance(result, Mapping) or (attempt := session.current_session()) is None:
        return result
    totals = _totals[attempt] = totals_after(result, _totals.get(attempt, restored_metrics()))
    done = {"done": bool(result["done"])} if "done" in result else {}
    return {**totals, **result, **done}


def each_as_ray_reads(results: Generator[Any, Any, Any]) -> Generator[Any, None, Any]:
    """The same for a trainable that yields its results."""
    with closing(results):
        while True:
            try:
                result = next(results)
            except StopIteration as end:
                return as_ray_reads(end.value)
            yield as_ray_reads(result)


def save_if_asked(trainable: Trainable, result: Any) -> None:
    """A class asks with `should_checkpoint` in a result. The checkpoint then goes with that result."""
    is_asked = isinstance(result, Mapping) and result.get("should_checkpoint")
    if is_asked and session.current_session() and overrides(type(trainable), "save_checkpoint"):
        trainable._iteration += 1  # The step is over, and what is saved may count on that.
        with checkpoint_dir() as folder:
            save_into(trainable, folder)


def report(
    metrics: Any = None, *, checkpoint: Any = None, checkpoint_dir_name: str | None = None, **more: Any
) -> None:
    """Records a result, as a dict or as keywords, with its checkpoint."""
    if checkpoint_dir_name is not None:
        warn_of_no_effect("report", "checkpoint_dir_name", "a checkpoint's folder is named after its step")
    if metrics is None or isinstance(metrics, Mapping):
        metrics, more = as_ray_reads({**(metrics or {}), **more}), {}
    session.report(metrics, checkpoint=checkpoint, **more)
