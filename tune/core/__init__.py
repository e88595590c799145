"""State, events, ranking, seeds and the plug-in interfaces. Internal."""

__all__: list[str] = []
