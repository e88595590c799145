"""What a user may say about an experiment, checked and typed."""
