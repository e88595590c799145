"""What the frameworks' callbacks share."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

from tune.core.checks import Whole, wanted
from tune.core.errors import ConfigError, did_you_mean
from tune.worker.session import current_session, report

Metrics = str | Sequence[str] | Mapping[str, str] | None
Frequency = Annotated[Whole, wanted("a whole number, or 0 for never")]
Writer = Callable[[str], object]
"""Writes a checkpoint's files into a folder."""


def metric_names(metrics: Metrics) -> dict[str, str] | None:
    """From the names to report under to the framework's own; None for all that it has."""
    if metrics is None or isinstance(metrics, Mapping):
        return dict(metrics) if metrics else None
    names = [metrics] if isinstance(metrics, str) else metrics
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ConfigError(f"metrics must be a name, a list of names or a dict of them, not {metrics!r}.")
    return {name: name for name in names} or None


def selected(logged: Mapping[str, Any], names: Mapping[str, str] | None) -> dict[str, Any]:
    """The values to report, given `metric_names`. It is an error if one was not logged."""
    if names is None:
        return dict(logged)
    for name in names.values():
        if name not in logged:
            raise ConfigError(
                f"The callback is to report {name!r}, which was not logged.{did_you_mean(name, logged)}"
            )
    return {key: logged[name] for key, name in names.items()}


def checked_hooks(option: str, given: str | Sequence[str], known: Sequence[str]) -> list[str]:
    """One name or several as a list, if all are among `known`."""
    hooks = [given] if isinstance(given, str) else list(given)
    for hook in hooks:
        if hook not in known:
            raise ConfigError(f"{option} cannot be {hook!r}.{did_you_mean(hook, known)}")
    return hooks


def report_with_files(metrics: Mapping[str, Any], write: Writer | None) -> None:
    """Reports, with the checkpoint that `write` makes if there is one."""
    if write is None or current_session() is None:
        report(metrics)
        return
    with tempfile.TemporaryDirectory(prefix="checkpoint_") as folder:
        write(folder)
        report(metrics, checkpoint=folder)


def report_moving(metrics: Mapping[str, Any], folder: str) -> None:
    """Reports, and takes the folder away to be the checkpoint. Within one disk, nothing is copied."""
    session = current_session()
    assert session is not None
    session.next_checkpoint = shutil.move(
        folder, os.path.join(session.surroundings.staging, os.urandom(8).hex())
    )
    report(metrics)
