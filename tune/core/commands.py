"""The orders that a running experiment takes from outside. They are journalled as they are."""

from __future__ import annotations

import msgspec


class _Tagged(msgspec.Struct, frozen=True, tag_field="type", forbid_unknown_fields=True):
    pass


class StopRun(_Tagged, frozen=True, tag="stop_run"):
    """Stop the run, so that it can be resumed."""


class EndTrial(_Tagged, frozen=True, tag="end_trial"):
    """End one trial for good."""

    trial_id: str


Command = StopRun | EndTrial
