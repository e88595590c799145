"""The HTML report. Internal."""

__all__: list[str] = []
