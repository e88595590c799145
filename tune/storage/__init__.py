"""The journal, checkpoints, folder layout and lock. Internal."""
