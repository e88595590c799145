"""Callbacks for training frameworks, an MLflow logger and RLlib. Each module needs only its own library."""

from tune.core.older import OLDER_MODULES

__all__: list[str] = []

__path__.append(f"{OLDER_MODULES}/integration")
