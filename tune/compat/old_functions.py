"""Functions that take a `reporter` or a `checkpoint_dir`. Stored experiments hold pickles of the wrapper."""

from __future__ import annotations

from typing import Any

from tune.compat.session import with_derived_metrics
from tune.shipping.wrappers import Adapter, Wrapped, name_of
from tune.spec.older_names import older_arguments
from tune.worker.session import get_checkpoint, get_context, report


def in_todays_form(trainable: Wrapped) -> Any:
    """Its function or class, wrapped if it takes one of the older arguments."""
    if not (names := older_arguments(trainable)):
        return trainable.target
    reporter = next((name for name in names if name != "checkpoint_dir"), None)
    return _OldFunction(trainable.target, reporter, "checkpoint_dir" in names)


class _OldFunction(Adapter):
    def __init__(self, function: Any, reporter: str | None, takes_folder: bool) -> None:
        self.function = function
        self.reporter = reporter
        self.takes_folder = takes_folder
        self.__name__ = name_of(function)

    def __call__(self, config: dict[str, Any], /, **parameters: Any) -> Any:
        if self.reporter:
            parameters[self.reporter] = _Reporter()
        if self.takes_folder:
            checkpoint = get_checkpoint()
            parameters["checkpoint_dir"] = checkpoint and checkpoint.path
        return self.function(config, **parameters)


class _Reporter:
    """A function's `reporter` argument: `reporter(mean_loss=0.1)`."""

    def __init__(self) -> None:
        self.trial_id = get_context().trial_id
        self.trial_name = get_context().trial_name
        self.logdir = get_context().trial_dir

    def __call__(self, **metrics: Any) -> None:
        report(with_derived_metrics(metrics, self))
