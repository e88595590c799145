"""Brings journals of earlier format versions up to date."""

from __future__ import annotations

from msgspec.structs import replace

from tune.core import events as ev

_NO_METRIC_IN_FORMAT_1 = "The trial ended without reporting"
_OF_EXECUTORS = {
    "InlineExecutor": {"stores_trainable": False},
    "SimulatedExecutor": {"stores_trainable": False, "has_files": False},
    "RayExecutor": {"is_on_this_machine": False},
}


def migrated(event: ev.Event) -> ev.Event:
    """A record as today's format would have it. In the file it stays as it is, even after a resume."""
    # Format 1 did not count a trial's results, and had only the error's text to tell its kind by.
    if isinstance(event, ev.TrialEnded) and event.results is None and event.error:
        return replace(event, lacks_metric=event.error.startswith(_NO_METRIC_IN_FORMAT_1))
    # Of a run's executor, it had only the name.
    if isinstance(event, ev.RunStarted) and (name := event.settings.get("executor")) in _OF_EXECUTORS:
        return replace(event, **_OF_EXECUTORS[name])
    return event
