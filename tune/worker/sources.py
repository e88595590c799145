"""Has moved."""

from tune.shipping.sources import *  # noqa: F403
