"""The error that all of a space's modules raise."""


class SpaceError(ValueError):
    """A search space that cannot be searched."""

    def __init__(self, *args: object, parameter: str | None = None) -> None:
        """For an experiment file, `parameter` finds the line."""
        super().__init__(*args)
        self.parameter = parameter
