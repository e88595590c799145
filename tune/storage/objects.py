"""Side files for the config values that JSON cannot hold."""

from __future__ import annotations

import hashlib
import os
import pickle
from typing import Any

from tune.space.values import Opaque
from tune.storage.files import write_atomically


class ObjectStore:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._stored: dict[int, tuple[Any, str | None]] = {}
        self._loaded: dict[str, Any] = {}
        self._current: dict[str, Any] = {}

    def store(self, value: Any) -> str | None:
        """The file's name, or None for an object that cannot be pickled."""
        if id(value) not in self._stored:
            self._stored[id(value)] = value, self._write(value)  # Holding the value keeps its id its own.
        return self._stored[id(value)][1]

    def _write(self, value: Any) -> str | None:
        import cloudpickle

        try:
            pickled = cloudpickle.dumps(value)
        except Exception:
            return None
        name = hashlib.blake2b(pickled, digest_size=10).hexdigest() + ".pkl"
        if not os.path.exists(path := os.path.join(self._folder, name)):
            os.makedirs(self._folder, exist_ok=True)
            write_atomically(path, pickled)
        return name

    def prefer(self, objects: dict[str, Any]) -> None:
        """Gives the script's own objects, by fingerprint, in place of their stored copies."""
        self._current = objects

    def load(self, name: str, placeholder: Opaque) -> Any:
        """The object, or its placeholder if it no longer loads."""
        if placeholder.fingerprint in self._current:
            return self._current[placeholder.fingerprint]
        if not name:
            return placeholder
        if name not in self._loaded:
            try:
                with open(os.path.join(self._folder, os.path.basename(name)), "rb") as file:
                    self._loaded[name] = pickle.load(file)
            except Exception:
                self._loaded[name] = placeholder
        return self._loaded[name]
