"""The parts of the Ray executor."""
