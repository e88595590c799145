"""`tune.integration.pytorch_lightning`, by Lightning's newer name."""

from tune.integration.pytorch_lightning import TuneReportCallback, TuneReportCheckpointCallback
