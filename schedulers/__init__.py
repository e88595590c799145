"""Schedulers decide which trials go on training."""

from typing import TYPE_CHECKING

from tune.core.scheduler import Clone, Resume, Start, Stop, TrialScheduler
from tune.core.trial import Decision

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
    from tune.schedulers.async_hyperband import ASHAScheduler, AsyncHyperBandScheduler
    from tune.schedulers.fifo import FIFOScheduler
    from tune.schedulers.hb_bohb import HyperBandForBOHB
    from tune.schedulers.hyperband import HyperBandScheduler
    from tune.schedulers.median_stopping_rule import MedianStoppingRule
    from tune.schedulers.pb2 import PB2
    from tune.schedulers.pbt import PopulationBasedTraining, PopulationBasedTrainingReplay
else:

    def __dir__() -> list[str]:
        return list(__all__)

    def __getattr__(name: str) -> object:
        import importlib

        from tune.schedulers._registry import SCHEDULERS

        for module, _, attribute in (place.partition(":") for place in SCHEDULERS.values()):
            if attribute == name.replace("AsyncHyperBand", "ASHA"):
                return getattr(importlib.import_module(module), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
