"""What runs inside a trial. Internal."""
