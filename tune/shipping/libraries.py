"""Tells installed libraries, which the template may import, from the user's own code, which it must not."""

from __future__ import annotations

import os
import re
import sys
import types
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

import cloudpickle

from tune.shipping.introspection import globals_in

Place = tuple[str, str]
"""A module and a name in it, or a class's variable such as `Config.epochs`."""

_NOT_THE_USERS = (
    os.path.dirname(os.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(sys.executable) + os.sep,
    "/bin/",
    "/usr/bin/",
    "/usr/local/bin/",
)
_INSTALL_FOLDERS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_DRIVER_ONLY = re.compile(r"tune\.(?!integration|compat)")
_OF_ONE_PROCESS = re.compile(
    r"_?(thread|threading|queue|concurrent|multiprocessing|asyncio|logging|loguru|structlog|rich|tqdm|wandb"
    r"|mlflow|tensorboardX|torch\.utils\.tensorboard)(\.|$)"
)
_installed: dict[str, object] = {}
"""The modules that are known to be installed ones. A run asks often, and torch alone has a thousand."""


def namespace_of(name: str) -> dict[str, Any]:
    """A loaded module's variables, read so that a lazy module does not load itself."""
    try:
        namespace: dict[str, Any] = object.__getattribute__(sys.modules[name], "__dict__")
    except (KeyError, AttributeError):
        return {}
    return namespace


def source_file(name: str) -> str | None:
    """The file of a module that has been imported."""
    file = namespace_of(name).get("__file__")
    return file if isinstance(file, str) else None


def is_own_path(path: str) -> bool:
    """Whether a file or folder is the user's, and not part of Python, tune, a library or the system."""
    inside = path + os.sep
    if inside.startswith(_NOT_THE_USERS) or any(map(inside.__contains__, _INSTALL_FOLDERS)):
        return False
    if path.endswith((".py", ".so")) or os.path.isdir(path):
        return True
    folder = os.path.dirname(path)
    is_on_path = os.path.basename(folder) in ("bin", "sbin") and folder in os.get_exec_path()
    is_program = is_on_path and not path.startswith(os.getcwd() + os.sep)
    return not is_program and not path.startswith(("/dev/", "/proc/"))


def own_file(module: str) -> str | None:
    """The file of a module that has been imported, if it is the user's. That of `__main__` is the script."""
    file = source_file(module)
    return file if file and module.partition(".")[0] != "tune" and is_own_path(file) else None


def is_installed(module: str) -> bool:
    """Whether a module has been imported from a file that is not the user's. A main module never is."""
    return source_file(module) is not None and not module.endswith("__main__") and not own_file(module)


def is_library(spec: ModuleSpec | None) -> bool:
    """Whether a module that is about to be imported is an installed one, and worth importing ahead."""
    if spec is None or not spec.has_location or _DRIVER_ONLY.match(spec.name):
        return False
    top = spec.name.partition(".")[0]
    return top not in sys.stdlib_module_names and not (own_file(top) or is_own_path(str(spec.origin)))


def is_own(module: object) -> bool:
    """Whether the module of this name is the user's. It need have no file, as a notebook has none."""
    if not isinstance(module, str):
        return True  # Code that `exec` has run.
    top = module.partition(".")[0]
    if source_file(module) is None:
        return top not in sys.stdlib_module_names and not is_installed(top)
    return top != "tune" and not is_installed(module)


def is_of_one_process(value: Any) -> bool:
    """Whether it is a lock, a pool, a logger or the like, which means nothing in another process."""
    return _OF_ONE_PROCESS.match(str(type(value).__module__)) is not None


def value_at(place: Place, default: Any) -> Any:
    """Runs none of the user's code."""
    first, *rest = place[1].split(".")
    value = namespace_of(place[0]).get(first, default)
    for name in rest:
        value = vars(value).get(name, default) if isinstance(value, type) else default
    return value


def own_files() -> dict[str, str]:
    """The file of each module of the user's that has been imported, the script among them."""
    files = {}
    for name, module in sys.modules.copy().items():
        if _installed.get(name) is not module:
            if file := own_file(name):
                files[name] = file
            elif is_installed(name):
                _installed[name] = module
    return files


def own_modules() -> list[str]:
    """The user's modules that have been imported, each after those that it imports."""
    script = namespace_of("__main__")
    return [name for name in own_files() if namespace_of(name) is not script and not name.endswith("main__")]


def is_importable(name: str) -> bool:
    """Whether a worker that imports a loaded module by its name would get the same file."""
    top = name.partition(".")[0]
    finders: list[Any] = [
        PathFinder,
        *(finder for finder in sys.meta_path if "editable" in repr(finder).lower()),
    ]
    specs = (finder.find_spec(top, None) for finder in finders)
    return any(spec is not None and _same_file(spec.origin, source_file(top)) for spec in specs)


def _same_file(first: str | None, second: str | None) -> bool:
    return (first and os.path.realpath(first)) == (second and os.path.realpath(second))


def classify(modules: Iterable[str]) -> tuple[list[str], list[str]]:
    """The installed modules and the user's own among `modules` and all that the user's own refer to.

    No trial imports a module that the user has cloudpickle send whole, so its other imports do not count.
    They do for one that tune sends whole, since an import may be there for its side effect.
    """
    sent_whole = cloudpickle.list_registry_pickle_by_value()
    found = set()
    pending = list(modules)
    while pending:
        name = pending.pop()
        if name not in found and name not in ("__main__", "tune") and source_file(name):
            found.add(name)
            if not is_installed(name) and not (name in sent_whole and is_importable(name)):
                pending += _modules_of(list(namespace_of(name).values()))
    installed = [name for name in list(sys.modules) if name in found and is_installed(name)]
    return [name for name in installed if not _DRIVER_ONLY.match(name)], sorted(found.difference(installed))


def libraries_in_sight(trainable: object) -> list[str]:
    """Some of the installed modules that a trainable needs, found quickly and without pickling it."""
    values = [trainable]
    if type(trainable) is types.FunctionType:
        values += map(trainable.__globals__.get, globals_in(trainable.__code__))
    return classify(_modules_of(values))[0]


def _modules_of(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if issubclass(type(value), types.ModuleType):
            yield value.__name__
        elif issubclass(type(value), type | types.FunctionType | types.BuiltinFunctionType):
            yield str(value.__module__)
