"""Contract tests for the authors of schedulers, searchers and executors, and checks for any experiment."""

from tune.executors.simulated import SimulatedExecutor, SimulatedTrainable
from tune.testing.executors import ExecutorContract
from tune.testing.invariants import check_invariants, read_events
from tune.testing.schedulers import SchedulerContract
from tune.testing.searchers import SearchDriver, SearcherContract

__all__ = [
    "ExecutorContract",
    "SchedulerContract",
    "SearchDriver",
    "SearcherContract",
    "SimulatedExecutor",
    "SimulatedTrainable",
    "check_invariants",
    "read_events",
]
