"""`ray.tune.logger`."""

from tune.compat.lacking import lacking_names
from tune.compat.loggers import (
    DEFAULT_LOGGERS,
    CSVLogger,
    CSVLoggerCallback,
    JsonLogger,
    JsonLoggerCallback,
    LegacyLoggerCallback,
    Logger,
    LoggerCallback,
    TBXLogger,
    TBXLoggerCallback,
)
from tune.compat.utils import pretty_print
from tune.core.older import OLDER_MODULES

__getattr__ = lacking_names(__name__)
__path__.append(f"{OLDER_MODULES}/integration")
