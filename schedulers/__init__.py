"""Schedulers decide which trials go on training."""

from typing import TYPE_CHECKING

from tune.core.scheduler import Clone, Resume, Start, Stop, TrialScheduler
from tune.core.trial import Decision
from tune.schedulers.async_hyperband import ASHAScheduler, AsyncHyperBandScheduler
from tune.schedulers.fifo import FIFOScheduler
from tune.schedulers.hb_bohb import HyperBandForBOHB
from tune.schedulers.hyperband import HyperBandScheduler
from tune.schedulers.median_stopping_rule import MedianStoppingRule
from tune.schedulers.pbt import PopulationBasedTraining, PopulationBasedTrainingReplay

__all__ = [
    "PB2",
    "ASHAScheduler",
    "AsyncHyperBandScheduler",
    "Clone",
    "Decision",
    "FIFOScheduler",
    "HyperBandForBOHB",
    "HyperBandScheduler",
    "MedianStoppingRule",
    "PopulationBasedTraining",
    "PopulationBasedTrainingReplay",
    "Resume",
    "Start",
    "Stop",
    "TrialScheduler",
]

if TYPE_CHECKING:
    from tune.schedulers.pb2 import PB2
else:

    def __getattr__(name: str) -> object:
        if name != "PB2":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from tune.schedulers.pb2 import PB2  # It needs SciPy, which is slow to import.

        return PB2
