"""What runs inside a trial. Internal."""

__all__: list[str] = []
