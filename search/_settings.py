"""Kinds of settings that several searchers have."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta

from tune.core.checks import checked, wanted
from tune.core.errors import UnknownOptionError, did_you_mean

Share = Annotated[float, Meta(gt=0, le=1), wanted("above 0 and at most 1")]


def checked_entries(setting: str, given: object, kinds: Mapping[str, Any]) -> dict[str, Any]:
    """A setting that is a dict of further settings, each checked against its type in `kinds`."""
    entries = checked(setting, given, dict[Any, Any] | None) or {}
    if unknown := [name for name in entries if name not in kinds]:
        raise UnknownOptionError(f"{setting} has no {unknown[0]!r}.{did_you_mean(unknown[0], kinds)}")
    return {name: checked(f"{name} in {setting}", value, kinds[name]) for name, value in entries.items()}
