"""Callbacks for training frameworks, an MLflow logger and RLlib. Each module needs only its own library."""

__all__: list[str] = []
