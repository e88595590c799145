"""`ray.tune.search.dragonfly`, which tune lacks."""

from tune.compat.lacking import lacking_names

__getattr__ = lacking_names(__name__)
