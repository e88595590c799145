"""Executors run trials."""

from tune.executors.inline import InlineExecutor
from tune.executors.local import LocalExecutor

__all__ = ["InlineExecutor", "LocalExecutor"]
