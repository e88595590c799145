"""`ray.tune.logger.json`."""

from tune.compat.loggers import JsonLogger, JsonLoggerCallback
