"""`ray.tune.analysis.experiment_analysis`."""

from tune.analysis import Analysis, ExperimentAnalysis
