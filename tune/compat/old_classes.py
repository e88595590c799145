"""`Trainable` subclasses written with `_setup` and `_train`, and the methods for driving one by hand."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from tune.compat.attributes import add_attributes, as_placement_group
from tune.compat.notices import warn_of_no_effect


def extend_trainable(module: ModuleType) -> None:
    base = module.Trainable

    def translate_subclass(cls: Any, /, **keywords: Any) -> None:
        super(base, cls).__init_subclass__(**keywords)
        # A class with a `step` of its own is of today, and its underscored methods are its own business.
        if hasattr(cls, "_train") and cls.step in (base.step, _step):
            for old, (new, method) in _OLD_METHODS.items():
                if hasattr(cls, old) and getattr(cls, new) is getattr(base, new):
                    setattr(cls, new, method)

    base.__init_subclass__ = classmethod(translate_subclass)
    add_attributes(base, train=_train_by_hand, save=_save_by_hand, stop=_stop_by_hand)
    add_attributes(
        base,
        get_config=lambda trainable: trainable.config,
        trial_resources=_FromContext(lambda context: as_placement_group(context.resources)),
        _logdir=_FromContext(lambda context: context.trial_dir),
    )
    base.__init__ = _taking_logger_creator(base.__init__)


def _taking_logger_creator(initialise: Callable[..., None]) -> Callable[..., None]:
    """A subclass with an `__init__` of its own hands this argument on."""

    @functools.wraps(initialise)
    def wrapper(self: Any, config: Any = None, logger_creator: Any = None, **parameters: Any) -> None:
        if logger_creator is not None:
            warn_of_no_effect("Trainable", "logger_creator", "pass loggers= or callbacks= to tune.run")
        initialise(self, config, **parameters)

    return wrapper


def with_derived_metrics(result: Any, previous: Mapping[str, Any]) -> Any:
    """Adds what early versions of Ray Tune worked out from a result."""
    if not isinstance(result, Mapping):
        return result
    derived = {} if result.get("mean_loss") is None else {"neg_mean_loss": -result["mean_loss"]}
    done = {"done": bool(result["done"])} if "done" in result else {}
    return {**derived, **totals_after(result, previous), **result, **done}


def totals_after(result: Mapping[str, Any], previous: Mapping[str, Any]) -> dict[str, Any]:
    """`timesteps_total` and `episodes_total`, from the increments so far."""
    totals = {}
    for counted in ("timesteps", "episodes"):
        key, added = f"{counted}_total", result.get(f"{counted}_this_iter")
        if added is not None:
            totals[key] = previous.get(key, 0) + added
        elif key in previous:
            totals[key] = previous[key]
    return totals


def restored_metrics() -> Mapping[str, Any]:
    from tune.worker.session import current_session

    session = current_session()
    return {} if session is None else session.task.checkpoint_metrics


def _setup(self: Any, config: dict[str, Any], **parameters: Any) -> None:
    import inspect

    if inspect.signature(self._setup).parameters:
        self._setup(config, **parameters)
    else:  # The very first form read self.config.
        self._setup(**parameters)


def _step(self: Any) -> Any:
    # An instance that is reused for another trial must not carry its totals over.
    expected, previous = vars(self).get("_previous_result", (None, None))
    if expected != (self.trial_id, self.iteration):
        previous = restored_metrics()
    result = with_derived_metrics(self._train(), previous)
    self._previous_result = (self.trial_id, self.iteration + 1), result
    return result


def _save_checkpoint(self: Any, checkpoint_dir: str) -> Any:
    return self._save(checkpoint_dir)


def _load_checkpoint(self: Any, checkpoint: Any) -> None:
    self._restore(checkpoint)


def _cleanup(self: Any) -> None:
    self._stop()


_OLD_METHODS = {
    "_setup": ("setup", _setup),
    "_train": ("step", _step),
    "_save": ("save_checkpoint", _save_checkpoint),
    "_restore": ("load_checkpoint", _load_checkpoint),
    "_stop": ("cleanup", _cleanup),
}


def _train_by_hand(self: Any) -> dict[str, Any]:
    """Takes one step and returns its result."""
    from tune.worker.metrics import plain_metrics

    iteration = self.iteration + 1
    result = plain_metrics(self.step())
    self.iteration = iteration
    return {"training_iteration": iteration, "done": False, **result}


def _save_by_hand(self: Any, checkpoint_dir: str | os.PathLike[str] | None = None) -> str:
    """Saves to a folder, by default a temporary one, and returns it for `restore`."""
    import tempfile

    from tune.worker.trainable import save_into

    folder = tempfile.mkdtemp(prefix="checkpoint_") if checkpoint_dir is None else os.fspath(checkpoint_dir)
    os.makedirs(folder, exist_ok=True)
    save_into(self, os.path.abspath(folder))
    return folder


def _stop_by_hand(self: Any) -> None:
    self.cleanup()


class _FromContext:
    """Not a property, so that a subclass may still assign to its name."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read = read

    def __get__(self, instance: object, owner: type) -> Any:
        from tune.worker.session import get_context

        return self if instance is None else self._read(get_context())
