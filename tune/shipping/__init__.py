"""Carries the trainable and the user's code to wherever trials run."""
