"""Questions answered from the journal. All but `ExperimentAnalysis` is internal."""

from tune.analysis.experiment import ExperimentAnalysis

__all__ = ["ExperimentAnalysis"]
