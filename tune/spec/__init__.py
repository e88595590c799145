"""What a user may say about an experiment, checked and typed."""

__all__: list[str] = []
