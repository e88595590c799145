"""The command line. Internal."""

__all__: list[str] = []
