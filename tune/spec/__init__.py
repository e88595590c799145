"""The table of options, and experiment files. Internal."""

__all__: list[str] = []
