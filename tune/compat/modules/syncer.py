"""`ray.tune.syncer`."""

from tune.compat.configs import SyncConfig
