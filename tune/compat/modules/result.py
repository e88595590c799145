"""`ray.tune.result`."""

from tune.compat.lacking import lacking_names
from tune.compat.result_keys import *

__getattr__ = lacking_names(__name__)
