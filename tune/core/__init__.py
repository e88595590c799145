"""State, events, ranking, seeds and the plug-in interfaces. Internal."""
