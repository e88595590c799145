"""`ray.air.integrations.keras`."""

from tune.integration.keras import ReportCheckpointCallback
