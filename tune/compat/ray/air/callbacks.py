"""`ray.air.callbacks`, the older name of `ray.air.integrations`. It has the same modules."""

from tune.compat.ray.air.integrations import __path__
