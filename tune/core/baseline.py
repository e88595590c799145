"""Which of an experiment's configs is its baseline. A resume may have added, changed or removed it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tune.core.events import RunStarted, TrialCreated
from tune.space.values import flatten, identity_of, merged


class Baselines:
    """The configs that have been run as a baseline."""

    def __init__(self) -> None:
        self.config_id: int | None = None
        """That of the latest search's baseline. None if it has none, or has not created it yet."""
        self._own_values: Mapping[str, Any] | None = None
        self._earlier: dict[int, tuple[Mapping[str, Any], Mapping[str, Any]]] = {}
        """By config id, the values that were given, and the whole config."""

    @property
    def is_owed(self) -> bool:
        """Whether the latest search has a baseline, and no trial of it."""
        return self._own_values is not None and self.config_id is None

    def begin_search(self, run: RunStarted) -> None:
        """An earlier baseline still serves if it agrees in every value that was given, then or now."""
        self._own_values = today = run.settings.get("baseline")
        same = (
            config_id
            for config_id, (given, config) in self._earlier.items()
            if today is not None and _holds(config, today) and _holds(merged(run.space, today), given)
        )
        self.config_id = next(same, None)

    def note(self, event: TrialCreated) -> None:
        """Takes in a new trial of a baseline. It may be the last replicate of one that has been replaced."""
        if event.role == "search" and not event.replicate and self._own_values is not None:
            self.config_id = event.config_id
            self._earlier[event.config_id] = self._own_values, event.config


def _holds(config: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
    found = flatten(config)
    return all(
        name in found and identity_of(found[name]) == identity_of(value)
        for name, value in flatten(values).items()
    )
