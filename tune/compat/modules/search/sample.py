"""`ray.tune.search.sample`."""

from tune.space.constructors import (
    choice,
    grid_search,
    lograndint,
    loguniform,
    qlograndint,
    qloguniform,
    qrandint,
    qrandn,
    quniform,
    randint,
    randn,
    sample_from,
    uniform,
)
from tune.space.domains import Choice as Categorical
from tune.space.domains import Domain, Function
