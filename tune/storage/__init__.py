"""The journal, checkpoints, folder layout and lock. Internal."""

__all__: list[str] = []
