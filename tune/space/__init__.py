"""Domains, conditions, and the one encoder and decoder. Internal."""
