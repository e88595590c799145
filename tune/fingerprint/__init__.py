"""A fingerprint of what gives a run's scores their meaning: a digest of each part, by a name for people."""
