"""`ray.tune.logger.tensorboardx`."""

from tune.compat.loggers import TBXLogger, TBXLoggerCallback
