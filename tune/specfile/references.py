"""Loads the user's own objects, which files name as `file.py:name` or `module:name`."""

from __future__ import annotations

import hashlib
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tune.core.environment import variables_set
from tune.core.errors import ConfigError, did_you_mean
from tune.shipping.interpreter import LOADING_VARIABLE
from tune.shipping.libraries import is_installed, source_file
from tune.spec.named import load_reference
from tune.views.text import users_frames
from tune.worker.attempt import describe_error

_REFERENCE = re.compile(r"(.+\.py|[^\W\d][\w./\\-]*):([^\W\d][\w.]*)")


def is_reference(text: object) -> bool:
    """Whether it has the form `file.py:name` or `module:name`."""
    return isinstance(text, str) and _REFERENCE.fullmatch(text) is not None


def path_from(folder: str, path: str) -> str:
    """A path that was written in a file in `folder`."""
    joined = os.path.normpath(os.path.join(folder, os.path.expanduser(path)))
    if "\\" in path and not os.path.exists(joined):
        raise ConfigError(f"The path {path} has a backslash, as on Windows. Put / between folders.")
    return joined


def paths_from(folder: str, value: Any) -> Any:
    """As `path_from`, for a path or a list of them. Anything else is left for its option to refuse."""
    if isinstance(value, list):
        return [paths_from(folder, each) for each in value]
    return path_from(folder, value) if isinstance(value, str) and value and "://" not in value else value


def load(reference: str, folder: str) -> Any:
    """Files and modules are looked for in `folder` first."""
    where, _, attribute = reference.rpartition(":")
    with variables_set({LOADING_VARIABLE: "1"}), _failures_explained(where):
        if where.endswith(".py"):
            module = _import_file(path_from(folder, where))
        elif re.search(r"[/\\]", where):
            raise ConfigError(f"{where} is neither a file nor a module. Write {where}.py:{attribute}.")
        elif os.path.isfile(beside := os.path.join(folder, f"{where}.py")):
            module = _import_file(beside)
        else:
            _put_on_path(folder)
            module = where
        return load_reference(f"{module}:{attribute}", shown=reference)


@contextmanager
def _failures_explained(where: str) -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except SystemExit:
        raise ConfigError(
            f"{where} exits when it is imported. Put its script part under "
            '`if __name__ == "__main__":`, or run it unchanged with `command:`.'
        ) from None
    except Exception as error:
        raise ConfigError(f"Importing {where} failed:\n{users_frames(describe_error(error))}") from error


def _put_on_path(folder: str) -> None:
    """First, unless a file there such as random.py or tune.py would hide a module that trials need."""
    if folder not in sys.path:
        names = {name.removesuffix(".py") for name in os.listdir(folder) if name.endswith(".py")}
        hides = any(name in sys.stdlib_module_names or name == "tune" or is_installed(name) for name in names)
        sys.path.insert(len(sys.path) if hides else 0, folder)
    importlib.invalidate_caches()


def _import_file(path: str) -> str:
    """Returns the module's name, which is the file's own unless that is taken."""
    folder, file_name = os.path.split(path)
    if not os.path.isfile(path):
        beside = (
            [name for name in os.listdir(folder) if name.endswith(".py")] if os.path.isdir(folder) else []
        )
        raise ConfigError(f"There is no file {path}.{did_you_mean(file_name, beside)}")
    parts = [file_name.removesuffix(".py")]
    _put_on_path(folder)
    while os.path.isfile(os.path.join(folder, "__init__.py")) and os.path.basename(folder).isidentifier():
        folder, package = os.path.split(folder)  # So that its relative imports work.
        parts.insert(0, package)
    _put_on_path(folder)
    name = ".".join(parts)
    top = os.path.join(folder, parts[0], "__init__.py") if parts[1:] else path
    if "." not in parts[-1] and _origin_of(parts[0]) == os.path.realpath(top):
        importlib.import_module(name)
        return name
    name = f"{parts[-1].replace('.', '_')}_{hashlib.blake2b(os.fsencode(path), digest_size=4).hexdigest()}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return name


def _origin_of(name: str) -> str | None:
    origin = (
        source_file(name) if name in sys.modules else getattr(importlib.util.find_spec(name), "origin", None)
    )
    return origin and os.path.realpath(origin)
