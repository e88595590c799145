"""The state machine that decides everything about a run. Internal."""
