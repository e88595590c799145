"""Ray Tune's meanings of calls that tune has too. A launched script gets these in place of tune's own."""

REPLACEMENTS = {
    "tune.analysis.experiment:ExperimentAnalysis": "analysis",
    "tune.api:run": "runs",
    "tune.compat.results:Result": "results",
    "tune.compat.results:ResultGrid": "results",
    "tune.compat.tuner:Tuner": "runs",
    "tune.space.constructors:loguniform": "domains",
    "tune.space.constructors:qlograndint": "domains",
    "tune.space.constructors:qrandint": "domains",
    "tune.space.constructors:uniform": "domains",
    "tune.worker.session:report": "reporting",
}
"""Each of tune's functions and classes, and the module here that has Ray's of the same name."""
