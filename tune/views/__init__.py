"""The read model: what everything that shows an experiment knows of it."""
