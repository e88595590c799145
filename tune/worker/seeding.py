"""Seeds the global generators of `random`, numpy and torch, without importing a library for it."""

from __future__ import annotations

import importlib.util
import random
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

_SEEDERS: dict[str, Callable[[Any, int], object]] = {
    "numpy.random": lambda module, seed: module.seed(seed),
    "torch": lambda module, seed: module.manual_seed(seed),
}
_pending: dict[str, int] = {}
"""The seeds for libraries that the trial has yet to import."""


class _SeedOnImport:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _pending:
            return None
        seed = _pending.pop(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            _pending[name] = seed  # This may be only a check that the library is installed.
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_seed(module: Any) -> None:
                execute(module)
                if name in _pending:
                    _SEEDERS[name](module, _pending.pop(name))

            spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec


def seed_globals(seed: int) -> None:
    """Seeds those that are loaded now, and the others as the trial imports them."""
    random.seed(seed)
    for name, seeder in _SEEDERS.items():
        if name in sys.modules:
            seeder(sys.modules[name], seed)
        else:
            _pending[name] = seed
    if _pending and _SeedOnImport not in sys.meta_path:
        sys.meta_path.insert(0, _SeedOnImport)


def stop_seeding_imports() -> None:
    """Takes the import hook away, when the attempt is over."""
    _pending.clear()
    if _SeedOnImport in sys.meta_path:
        sys.meta_path.remove(_SeedOnImport)
