"""What the frameworks' callbacks share."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tune.core.errors import ConfigError, TuneError, did_you_mean
from tune.worker.session import current_session, report

Metrics = str | Sequence[str] | Mapping[str, str] | None
Writer = Callable[[str], object]
"""Writes a checkpoint's files into a folder."""


class MissingLibraryError(TuneError, ImportError):
    pass


@contextmanager
def needing(library: str, requirement: str) -> Iterator[None]:
    """Around an integration's imports."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingLibraryError(
            f"This needs {library}, and there is no module {error.name!r}. Run: pip install {requirement}"
        ) from error


def metric_names(metrics: Metrics) -> dict[str, str] | None:
    """From the names to report under to the framework's own; None for all that it has."""
    if metrics is None or isinstance(metrics, Mapping):
        return dict(metrics) if metrics else None
    names = [metrics] if isinstance(metrics, str) else metrics
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise ConfigError(f"metrics must be a name, a list of names or a dict of them, not {metrics!r}.")
    return {name: name for name in names} or None


def selected(logged: Mapping[str, Any], names: Mapping[str, str] | None) -> dict[str, Any]:
    if names is None:
        return dict(logged)
    for name in names.values():
        if name not in logged:
            raise ConfigError(
                f"The callback is to report {name!r}, which was not logged.{did_you_mean(name, logged)}"
            )
    return {key: logged[name] for key, name in names.items()}


def checked_frequency(frequency: Any) -> int:
    if isinstance(frequency, bool) or not isinstance(frequency, int) or frequency < 0:
        raise ConfigError(f"frequency must be a whole number, or 0 for never, not {frequency!r}.")
    return frequency


def checked_hooks(option: str, given: str | Sequence[str], known: Sequence[str]) -> list[str]:
    hooks = [given] if isinstance(given, str) else list(given)
    for hook in hooks:
        if hook not in known:
            raise ConfigError(f"{option} cannot be {hook!r}.{did_you_mean(hook, known)}")
    return hooks


def report_with_files(metrics: Mapping[str, Any], write: Writer | None) -> None:
    if write is None or current_session() is None:
        report(metrics)
        return
    with tempfile.TemporaryDirectory(prefix="checkpoint_") as folder:
        write(folder)
        report(metrics, checkpoint=folder)


def save_with_latest_result(write: Writer) -> None:
    """Makes this the checkpoint of the result that was just reported, unless that has one."""
    session = current_session()
    if session is not None and not session.is_saved:
        session.save_latest(write)
