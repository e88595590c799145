"""What the runner knows of a running attempt beyond the journal. It goes with the attempt."""

from __future__ import annotations

from dataclasses import dataclass, field

from tune.core.trial import StopReason


@dataclass
class AttemptState:
    had_own_checkpoint: bool
    has_unread_checkpoint: bool = False
    starts_over: bool = False
    deadline: float | None = None
    can_save: bool = False
    is_pausing: bool = False
    is_saving: bool = False
    is_recalled: bool = False
    """Whether it is being ended from outside."""
    recall_reason: StopReason | None = None
    """Why, if the trial ends with it. None when only the run does."""
    fault: str | None = None
    reports_awaiting_pause: int = 0
    reported_keys: dict[str, None] = field(default_factory=dict)
    """What it has reported, for as long as that lacks the metric."""
