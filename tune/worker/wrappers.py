"""Has moved."""

from tune.shipping.wrappers import *  # noqa: F403
