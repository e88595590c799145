"""Reads experiment files."""
