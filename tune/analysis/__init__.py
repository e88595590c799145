"""Questions answered from the journal. All but `ExperimentAnalysis` is internal."""

from tune.analysis.experiment import ExperimentAnalysis
from tune.core.older import OLDER_MODULES

__all__ = ["ExperimentAnalysis"]

Analysis = ExperimentAnalysis
"""Its name in older versions of Ray Tune."""

__path__.append(f"{OLDER_MODULES}/analysis")
