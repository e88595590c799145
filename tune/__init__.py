"""Hyperparameter tuning. Names load on first use, so that `import tune` is quick."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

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
