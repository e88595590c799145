"""`ray.air.integrations.mlflow`."""

from tune.integration.mlflow import MLflowLoggerCallback, mlflow_mixin, setup_mlflow
