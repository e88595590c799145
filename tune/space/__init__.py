"""Domains, conditions, and the one encoder and decoder. Internal."""

__all__: list[str] = []
