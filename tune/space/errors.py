"""The error that all of a space's modules raise."""


class SpaceError(ValueError):
    """A search space that cannot be searched."""
