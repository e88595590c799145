"""`ray.tune.logger.logger`."""

from tune.compat.loggers import LegacyLoggerCallback, Logger, LoggerCallback
from tune.compat.utils import pretty_print
