"""`ray.air.checkpoint`."""

from tune.core.checkpoint import Checkpoint
