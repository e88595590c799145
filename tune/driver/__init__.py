"""Checks a run, and drives the TrialRunner with a clock, a journal and an executor."""
