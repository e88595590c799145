"""The Gaussian process and the density models, on plain arrays. Internal."""
