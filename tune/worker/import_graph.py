"""Has moved."""

from tune.shipping.import_graph import *  # noqa: F403
