"""Files and terminal output that follow the journal. Internal."""

__all__: list[str] = []
