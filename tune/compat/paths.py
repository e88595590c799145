"""Makes Ray Tune's import paths importable, and gives today's classes their older attributes as they load."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from tune.compat.names import LACKING, MODULES, TOP_LEVEL
from tune.compat.notices import Missing

RAYS_EXAMPLES = "tune.examples"

_EXTENDED_BY = {
    **dict.fromkeys(
        ("tune.analysis", "tune.schedulers", "tune.search", "tune.stopper"), "tune.compat.paths:extend_module"
    ),
    "tune.analysis.experiment": "tune.compat.analysis_attributes:extend_analysis",
    "tune.api": "tune.compat.runtime:extend_api",
    "tune.core.checkpoint": "tune.compat.checkpoint_attributes:extend_checkpoint",
    "tune.core.policy": "tune.compat.policy_keywords:extend_policies",
    "tune.core.searcher": "tune.compat.policy_keywords:extend_searchers",
    "tune.core.trial": "tune.compat.attributes:extend_trial",
    "tune.worker.session": "tune.compat.attributes:extend_context",
    "tune.worker.trainable": "tune.compat.old_classes:extend_trainable",
}


def find_spec(name: str, path: Sequence[str] | None) -> ModuleSpec | None:
    """For any module below `tune`. None leaves it to Python."""
    if name in _EXTENDED_BY:
        spec: Any = PathFinder.find_spec(name, path)
        if spec is not None:
            spec.loader = _ExtendingLoader(spec.loader)
        return spec  # type: ignore[no-any-return]
    if name == RAYS_EXAMPLES:
        return _rays_examples()
    if (name in MODULES or way_round_for(name)) and PathFinder.find_spec(name, path) is None:
        return ModuleSpec(name, _TableLoader(), is_package=True)  # type: ignore[arg-type]
    return None


def attribute(module: str, name: str) -> Any:
    """What Ray's module of that name has under `name`. Raises AttributeError."""
    if name.startswith("_"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if found := _names_in(TOP_LEVEL if module == "tune" else MODULES.get(module, ())).get(name):
        return getattr(importlib.import_module(found[0]), found[1])
    if (full_name := f"{module}.{name}") in MODULES:
        return importlib.import_module(full_name)
    if way_round := way_round_for(full_name):
        if name.isupper():  # A constant would be used as a key, where nothing could object.
            raise ImportError(f"tune does not have {rays_name(full_name)}. {way_round}")
        return Missing(rays_name(full_name), way_round)
    raise AttributeError(f"tune has no counterpart of {rays_name(full_name)}.")


def extend_module(module: ModuleType) -> None:
    """For a module that Ray has too, with more names in it."""
    own = vars(module).get("__getattr__")

    def find(name: str) -> Any:
        with suppress(AttributeError):
            return attribute(module.__name__, name)
        if own is None:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return own(name)

    vars(module)["__getattr__"] = find


def rays_name(name: str) -> str:
    return name.removeprefix("tune.compat.") if name.startswith("tune.compat.") else f"ray.{name}"


def _names_in(entries: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Each name's module of today, and its name there."""
    names: dict[str, tuple[str, str]] = {}
    for home, _, listed in (entry.partition(":") for entry in entries):
        words = importlib.import_module(home).__all__ if listed == "*" else listed.split()
        names |= {word.partition("=")[0]: (home, word.rpartition("=")[2]) for word in words}
    return names


def way_round_for(name: str) -> str | None:
    """What to do instead, if tune lacks this name or a module above it."""
    while name and name not in LACKING:
        name = name.rpartition(".")[0]
    return LACKING.get(name)


def _rays_examples() -> ModuleSpec | None:
    """Scripts import models and data loaders from these, so an installed Ray's are offered."""
    ray = PathFinder.find_spec("ray")
    if "tune.compat.redirect" not in sys.modules or ray is None or ray.origin is None:
        return None
    spec = ModuleSpec(RAYS_EXAMPLES, None, is_package=True)
    spec.submodule_search_locations = [os.path.join(os.path.dirname(ray.origin), "tune", "examples")]
    return spec


class _TableModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return [*_names_in(MODULES.get(self.__name__, ()))]
        return attribute(self.__name__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,)


class _TableLoader:
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _TableModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Names load on first use."""


class _ExtendingLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        home, _, function = _EXTENDED_BY[module.__name__].partition(":")
        getattr(importlib.import_module(home), function)(module)
