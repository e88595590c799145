"""The default scheduler."""

from tune.core.scheduler import TrialScheduler

__all__ = ["FIFOScheduler"]


class FIFOScheduler(TrialScheduler):
    """Runs every trial to its end, in the order of creation."""
