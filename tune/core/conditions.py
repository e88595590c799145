"""What a run's scores depend on, beside each trial's config and seed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec


class Conditions(msgspec.Struct, frozen=True, gc=False):
    """What gives a run's scores their meaning. Scores were made alike if these are equal."""

    fingerprint: frozenset[tuple[str, str]]
    """Of the code, data and constants."""
    limits: str

    def may_equal(self, later: Conditions) -> bool:
        """As `==`, but a run that was stored without a fingerprint gets the benefit of the doubt."""
        return self.limits == later.limits and self.fingerprint in (frozenset(), later.fingerprint)


def conditions_of(fingerprint: Mapping[str, str], settings: Mapping[str, Any]) -> Conditions:
    """Of a run, from the fields of its `RunStarted`."""
    limits = [settings.get("stop") or None, settings.get("scheduler", {}).get("max_t")]
    return Conditions(frozenset(fingerprint.items()), repr(_comparable(limits)))


def _comparable(value: Any) -> Any:
    """The same before and after the journal, and for any order of keys."""
    if isinstance(value, dict):
        return sorted((str(key), _comparable(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_comparable(item) for item in value]
    if isinstance(value, int | float):
        return float(value)
    return value if isinstance(value, str | None) else "an object"
