"""The HTML report. Internal."""
