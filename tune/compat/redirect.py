"""Answers a script's `import ray` statements with tune's modules.

`sys.modules` is left alone, because the Ray executor and RLlib need the real Ray in the same process.
So the answer depends on who asks, which only `__import__` is told.
"""

from __future__ import annotations

import builtins
import importlib
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any

from tune.compat.names import RAY
from tune.compat.paths import RAYS_EXAMPLES

_import = builtins.__import__


def redirect_imports() -> None:
    builtins.__import__ = _redirecting_import


def _redirecting_import(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] | None = (),
    level: int = 0,
) -> ModuleType:
    # Pickle and other C code pass a list, and then look in sys.modules for the real thing.
    if level or name.partition(".")[0] != "ray" or type(fromlist) is list or _needs_real_ray(globals):
        return _import(name, globals, locals, fromlist, level)
    if f"{name}.".startswith("ray.rllib."):
        from tune.integration.rllib import require_rllib

        require_rllib(name)
        module = _import(name, globals, locals, fromlist, level)
    else:
        module = _counterpart(name, fromlist or ())
    return module if fromlist else importlib.import_module(RAY)


def _needs_real_ray(importer: Mapping[str, Any] | None) -> bool:
    name = f"{(importer or {}).get('__name__')}."
    return name.startswith(("ray.", "tune.")) and not name.startswith(f"{RAYS_EXAMPLES}.")


def _counterpart(name: str, fromlist: Sequence[str]) -> ModuleType:
    ours = name.removeprefix("ray.") if f"{name}.".startswith("ray.tune.") else f"tune.compat.{name}"
    try:
        _import(ours, fromlist=fromlist)
    except ModuleNotFoundError as error:
        if not f"{ours}.".startswith(f"{error.name}."):
            raise
        raise ModuleNotFoundError(_no_counterpart(name), name=name) from None
    module = sys.modules[ours]
    for wanted in fromlist:
        if wanted != "*" and not hasattr(module, wanted):  # Python's own error would name one of our modules.
            raise ImportError(_no_counterpart(f"{name}.{wanted}"), name=name)
    return module


def _no_counterpart(name: str) -> str:
    return f"tune has no counterpart of {name}. See the page on migrating for what it has."
