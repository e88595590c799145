"""`ray.tune.logger`."""

from tune.compat.loggers import (
    DEFAULT_LOGGERS,
    CSVLogger,
    CSVLoggerCallback,
    JsonLogger,
    JsonLoggerCallback,
    LegacyLoggerCallback,
    Logger,
    LoggerCallback,
    NoopLogger,
    TBXLogger,
    TBXLoggerCallback,
)
from tune.compat.utils import pretty_print
from tune.core.older import OLDER_MODULES

__path__.append(f"{OLDER_MODULES}/integration")
