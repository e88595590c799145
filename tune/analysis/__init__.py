"""Questions answered from the journal. Internal."""

__all__: list[str] = []
