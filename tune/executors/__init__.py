"""Executors run trials."""

from tune.executors.inline import InlineExecutor
from tune.executors.local import LocalExecutor
from tune.executors.ray import RayExecutor

__all__ = ["InlineExecutor", "LocalExecutor", "RayExecutor"]
