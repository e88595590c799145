"""`ray.tune.registry`."""

from tune.integration.rllib import register_env
from tune.spec.named import register_trainable
