"""A folder on each trial's `PYTHONPATH`, so that every Python in the trial runs its `sitecustomize`."""
