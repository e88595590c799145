"""Answers a script's `import ray` statements with tune's modules.

The Ray executor and RLlib need the real Ray in the same process, and it keeps its place in `sys.modules`.
So the answer depends on who asks, which only `__import__` is told.
"""

from __future__ import annotations

import builtins
import functools
import importlib.util
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType, ModuleType
from typing import Any

from tune.compat.lacking import RAY, way_round_for
from tune.core.older import OLDER_MODULES

_REPLACEMENTS = {
    "tune.analysis.experiment:ExperimentAnalysis": "launcher.analysis",
    "tune.api:run": "launcher.results",
    "tune.compat.results:Result": "launcher.results",
    "tune.compat.results:ResultGrid": "launcher.results",
    "tune.compat.tuner:Tuner": "launcher.results",
    "tune.space.constructors:loguniform": "launcher.domains",
    "tune.space.constructors:qlograndint": "launcher.domains",
    "tune.space.constructors:qrandint": "launcher.domains",
    "tune.space.constructors:uniform": "launcher.domains",
    "tune.worker.session:report": "session",
}
"""Functions and classes of tune's, each with the module of `tune.compat` that has Ray's of the same name."""

_RAYS_EXAMPLES = "tune.examples"
_import = builtins.__import__


def redirect_imports() -> None:
    """From now on, in this process."""
    builtins.__import__ = _redirecting_import
    sys.meta_path.insert(0, _OtherModules)
    if "ray" not in sys.modules and importlib.util.find_spec("ray") is None:
        sys.meta_path.insert(0, _AbsentRay)


class _RaysModule(ModuleType):
    """One of tune's modules as a launched script sees it: a call that differs in Ray has Ray's meaning."""

    def __getattr__(self, name: str) -> Any:
        module = importlib.import_module(self.__name__)
        if name == "__all__" and name not in vars(module):  # For `import *`.
            return [each for each in vars(module) if not each.startswith("_")]
        value = getattr(module, name)
        if isinstance(value, ModuleType):
            return _as_rays(value.__name__) if value.__name__.partition(".")[0] == "tune" else value
        if isinstance(value, type | FunctionType) and (
            home := _REPLACEMENTS.get(f"{value.__module__}:{value.__name__}")
        ):
            return getattr(importlib.import_module(f"tune.compat.{home}"), value.__name__)
        return value

    def __dir__(self) -> list[str]:
        return dir(importlib.import_module(self.__name__))

    def __reduce__(self) -> tuple[Any, ...]:
        return _as_rays, (self.__name__,)


@functools.cache
def _as_rays(name: str) -> ModuleType:
    return _RaysModule(name)


class _OtherModules:
    """Finds the modules that a script may import from Ray, and that tune has no file for."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if way_round_for(name):  # The file of any module that is lacking serves for all of them.
            file = os.path.join(OLDER_MODULES, "trial_runner.py")
            return importlib.util.spec_from_file_location(name, file, submodule_search_locations=[])
        # Scripts import models and data loaders from these, so an installed Ray's are offered.
        if name == _RAYS_EXAMPLES and (ray := PathFinder.find_spec("ray")) and ray.origin:
            return PathFinder.find_spec(name, [os.path.join(os.path.dirname(ray.origin), "tune")])
        return None


class _AbsentRay:
    """Where Ray is not installed, answers the libraries that look for it before they import it."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "ray" or way_round_for(ours := _our_name(name)):
            return None
        return importlib.util.find_spec(ours) and ModuleSpec(name, cls, is_package=True)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        return _as_rays(_our_name(spec.name))

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        """Names load on first use."""

    @staticmethod
    def find_distributions(context: Any) -> list[Any]:
        """Only when Ray is asked for by name, so that it is in no list of what is installed."""
        from importlib.metadata import Distribution

        class StandIn(Distribution):
            def read_text(self, filename: str) -> str | None:
                version = importlib.import_module(RAY).__version__
                return f"Name: ray\nVersion: {version}\n" if filename == "METADATA" else None

            def locate_file(self, path: Any) -> Any:
                return path

        return [StandIn()] if context.name == "ray" else []


def _redirecting_import(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    # Pickle and other C code pass a list, and then look in sys.modules for the real thing.
    if level or name.partition(".")[0] != "ray" or type(fromlist) is list:
        return _import(name, globals, locals, fromlist, level)
    if _needs_real_ray(globals):
        if _AbsentRay in sys.meta_path:
            raise ModuleNotFoundError("No module named 'ray'", name="ray")
        return _import(name, globals, locals, fromlist, level)
    if f"{name}.".startswith("ray.rllib."):
        from tune.integration.rllib import require_rllib

        require_rllib(name)
        module = _import(name, globals, locals, fromlist, level)
    else:
        module = _counterpart(name, fromlist or ())
    return module if fromlist else _as_rays(RAY)


def _needs_real_ray(importer: Mapping[str, Any] | None) -> bool:
    name = f"{(importer or {}).get('__name__')}."
    return name.startswith(("ray.", "tune.")) and not name.startswith(f"{_RAYS_EXAMPLES}.")


def _our_name(name: str) -> str:
    return name.removeprefix("ray.") if f"{name}.".startswith("ray.tune.") else f"tune.compat.{name}"


def _counterpart(name: str, fromlist: Sequence[str]) -> ModuleType:
    ours = _our_name(name)
    try:
        _import(ours, fromlist=fromlist)
    except ModuleNotFoundError as error:
        if not f"{ours}.".startswith(f"{error.name}."):
            raise
        raise ModuleNotFoundError(_no_counterpart(name), name=name) from None
    module = _as_rays(ours)
    for wanted in fromlist:
        if wanted != "*" and not hasattr(module, wanted):  # Python's own error would name one of our modules.
            raise ImportError(_no_counterpart(f"{name}.{wanted}"), name=name)
    return module


def _no_counterpart(name: str) -> str:
    return f"tune has no counterpart of {name}. See the page on migrating for what it has."
