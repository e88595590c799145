"""Pickles that outlive their script: checkpoints and stored config values."""

from __future__ import annotations

import io
import pickle
import sys
import types
from typing import Any

import cloudpickle


def from_script(name: str, stored_copy: bytes | None) -> Any:
    """The running script's class or function of this name. Stored pickles call this, so it must not move."""
    found = getattr(sys.modules["__main__"], name, None)
    if isinstance(found, type | types.FunctionType) and found.__qualname__ == name:
        return found
    if stored_copy is None:
        raise pickle.UnpicklingError(f"This needs {name} from the script that saved it.")
    return pickle.loads(stored_copy)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        is_definition = isinstance(value, type | types.FunctionType) and value.__module__ == "__main__"
        if not is_definition or id(vars(sys.modules["__main__"]).get(value.__qualname__)) != id(value):
            return super().reducer_override(value)
        try:
            return from_script, (value.__qualname__, cloudpickle.dumps(value))
        except Exception:
            return from_script, (value.__qualname__, None)


def dumps(value: Any) -> bytes:
    """Objects come back as instances of the loading script's own classes, or else of stored copies."""
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()
