"""The Gaussian process and the density models, on plain arrays. Internal."""

__all__: list[str] = []
