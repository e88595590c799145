"""Schedulers decide which trials go on training."""

from tune.core.scheduler import Clone, Resume, Start, Stop, TrialScheduler
from tune.core.trial import Decision
from tune.schedulers.async_hyperband import ASHAScheduler, AsyncHyperBandScheduler
from tune.schedulers.fifo import FIFOScheduler

__all__ = [
    "ASHAScheduler",
    "AsyncHyperBandScheduler",
    "Clone",
    "Decision",
    "FIFOScheduler",
    "Resume",
    "Start",
    "Stop",
    "TrialScheduler",
]
