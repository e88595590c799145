"""Has moved."""

from tune.shipping.log_setup import *  # noqa: F403
