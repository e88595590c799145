"""`ray.tune.execution`."""

from tune.compat.lacking import add_lacking_modules, lacking_names

__getattr__ = lacking_names(__name__)
add_lacking_modules(__name__)
