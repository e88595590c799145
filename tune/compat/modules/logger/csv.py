"""`ray.tune.logger.csv`."""

from tune.compat.loggers import CSVLogger, CSVLoggerCallback
