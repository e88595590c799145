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


class _SeedOnImport:
    """An import hook for libraries that the trial has yet to import."""

    def __init__(self) -> None:
        self.pending: dict[str, int] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.pending:
            return None
        seed = self.pending.pop(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.pending[name] = seed  # This may be only a check that the library is installed.
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_seed(module: Any) -> None:
                execute(module)
                if name in self.pending:
                    _SEEDERS[name](module, self.pending.pop(name))

            spec.loader.exec_module = execute_and_seed  # type: ignore[method-assign]
        return spec


_hook = _SeedOnImport()


def seed_globals(seed: int) -> None:
    """Seeds those that are loaded now, and the others as the trial imports them."""
    random.seed(seed)
    for name, seeder in _SEEDERS.items():
        if name in sys.modules:
            seeder(sys.modules[name], seed)
        else:
            _hook.pending[name] = seed
    if _hook.pending and _hook not in sys.meta_path:
        sys.meta_path.insert(0, _hook)


def stop_seeding_imports() -> None:
    """Takes the import hook away, when the attempt is over."""
    _hook.pending.clear()
    if _hook in sys.meta_path:
        sys.meta_path.remove(_hook)
