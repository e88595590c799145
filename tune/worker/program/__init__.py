"""Runs a program as a trial, and reads its output."""
