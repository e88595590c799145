"""Tells installed libraries, which the template may import, from the user's own code, which it must not."""

from __future__ import annotations

import os
import sys
import types
from collections.abc import Iterable
from typing import Any

Place = tuple[str, str]
"""A module and a name in it, or a class's variable such as `Config.epochs`."""

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_INSTALL_FOLDERS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")


def namespace_of(name: str) -> dict[str, Any]:
    """A loaded module's variables, read so that a lazy module does not load itself."""
    try:
        namespace: dict[str, Any] = object.__getattribute__(sys.modules[name], "__dict__")
    except (KeyError, AttributeError):
        return {}
    return namespace


def source_file(name: str) -> str | None:
    file = namespace_of(name).get("__file__")
    return file if isinstance(file, str) else None


def is_installed(name: str) -> bool:
    file = source_file(name)
    if file is None or name.endswith("__main__"):
        return False
    return name.startswith("tune.") or is_installed_path(file)


def is_installed_path(path: str) -> bool:
    """Whether a file or folder belongs to Python or to an installed library."""
    path += os.sep
    return path.startswith(_STANDARD_LIBRARY) or any(map(path.__contains__, _INSTALL_FOLDERS))


def value_at(place: Place, default: Any) -> Any:
    """Runs none of the user's code."""
    first, *rest = place[1].split(".")
    value = namespace_of(place[0]).get(first, default)
    for name in rest:
        value = vars(value).get(name, default) if isinstance(value, type) else default
    return value


def own_modules() -> list[str]:
    """The user's modules that have been imported, each after those that it imports."""
    script = namespace_of("__main__")
    return [
        name
        for name in list(sys.modules)
        if source_file(name) and not is_installed(name) and name != "tune"
        if namespace_of(name) is not script and not name.endswith("main__")
    ]


def classify(modules: Iterable[str]) -> tuple[list[str], list[str]]:
    """The installed modules and the user's own among `modules` and all that the user's own refer to."""
    installed, own = set(), set()
    pending = list(modules)
    while pending:
        name = pending.pop()
        if name in own or name in installed or name in ("__main__", "tune") or source_file(name) is None:
            continue
        if is_installed(name):
            installed.add(name)
            continue
        own.add(name)
        for value in list(vars(sys.modules[name]).values()):
            if issubclass(type(value), types.ModuleType):
                pending.append(value.__name__)
            elif issubclass(type(value), type | types.FunctionType | types.BuiltinFunctionType):
                pending.append(str(value.__module__))
    in_import_order = [name for name in list(sys.modules) if name in installed]
    return [name for name in in_import_order if not _is_driver_only(name)], sorted(own)


def _is_driver_only(name: str) -> bool:
    return name.startswith("tune.") and not name.startswith(("tune.integration", "tune.compat"))
