"""`ray.air.integrations`."""

from tune.core.older import OLDER_MODULES

__path__.append(f"{OLDER_MODULES}/integration")
