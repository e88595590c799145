"""Ray's logger for Comet, which tune lacks. Each package that has it in Ray lists this folder."""

from tune.compat.lacking import lacking_names

__getattr__ = lacking_names(__name__)
