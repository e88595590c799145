"""Turns older ways to call `run` into today's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def translated(trainable: Any, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    renamed = {"local_dir": "storage_path"}
    return trainable, {renamed.get(name, name): value for name, value in options.items()}
