"""`ray.tune.search.repeater`, which tune lacks."""

from tune.compat.lacking import lacking_names

__getattr__ = lacking_names(__name__)
