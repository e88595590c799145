"""Files and terminal output that follow the journal. Internal."""
