"""Has moved."""

from tune.shipping.context import *  # noqa: F403
