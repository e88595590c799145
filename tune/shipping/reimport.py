"""Imports modules in a new process, to learn what their variables hold before a script has run."""

from __future__ import annotations

import hashlib
import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import types
from contextlib import suppress
from typing import Any, NoReturn

from tune.shipping.interpreter import LOADING_VARIABLE, python_command
from tune.shipping.libraries import Place, value_at
from tune.shipping.packing import pack
from tune.space.values import identity_of

Part = tuple[str, Any]
"""`("item", key)`, `("attribute", name)`, `CONTENTS` or `OBJECT`."""

CONTENTS: Part = ("contents", None)
"""All that is in an object whose pieces cannot be set one by one."""
OBJECT: Part = ("object", None)
"""The object itself. Its digest is that of its class."""
SCALARS = (type(None), bool, int, float, complex, str, bytes)
_MOST_PARTS = 1000


def parts_of(value: Any) -> dict[Part, Any]:
    """The pieces of an object that can be set one by one."""
    kind = type(value)
    pickling = ("__reduce__", "__reduce_ex__", "__getstate__", "__new__")
    is_record = kind is types.SimpleNamespace or (
        kind.__dictoffset__
        and all(getattr(kind, method) is getattr(object, method) for method in pickling)
        and not any(vars(base).get("__slots__") for base in kind.__mro__)
    )
    items = dict(value) if isinstance(value, dict) else {}
    if not (is_record or isinstance(value, dict)) or len(items) > _MOST_PARTS:
        return {CONTENTS: value}
    if not all(type(key) in SCALARS for key in items):
        return {CONTENTS: value}
    attributes = vars(value) if kind.__dictoffset__ else {}
    return {("item", key): item for key, item in items.items()} | {
        ("attribute", name): item for name, item in attributes.items()
    }


def digests_of(value: Any) -> dict[Part, str]:
    """A digest of each piece, which is the same in another process."""
    return {part: _digest(item) for part, item in parts_of(value).items()} | {
        OBJECT: identity_of(type(value))
    }


def _digest(value: Any) -> str:
    if isinstance(value, types.FunctionType):
        # Without its globals, which are its module's own anyway, and without what a decorator has cached.
        made = value if "<" in value.__qualname__ else (value.__defaults__, value.__kwdefaults__)
        return identity_of((value.__module__, value.__code__.co_qualname, made))
    digest = hashlib.sha256()
    try:
        for chunk in pack(value, share_memory=True).chunks():
            digest.update(chunk)
    except Exception:  # Such as a lock or a connection.
        return identity_of(value)
    return digest.hexdigest()


def as_imported(modules: list[str], places: list[Place]) -> dict[Place, dict[Part, str]]:
    """The digests that a new process, after importing `modules`, finds in those of the places that it has."""
    if not places:
        return {}
    with (
        tempfile.TemporaryFile() as answer,
        subprocess.Popen(
            python_command(__name__, "_describe_imports", answer.fileno()),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[answer.fileno()],
            start_new_session=True,
            env={**os.environ, LOADING_VARIABLE: "1"},
        ) as process,
    ):
        try:
            process.communicate(pickle.dumps((sys.argv, modules, places)))
            answer.seek(0)
            return dict(pickle.load(answer))
        except (EOFError, pickle.UnpicklingError):
            return {}
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)


def _describe_imports(descriptor: int) -> NoReturn:
    """The new process's side of `as_imported`."""
    sys.argv[:], modules, places = pickle.load(sys.stdin.buffer)
    for module in dict.fromkeys([*modules, *(module for module, _ in places)]):
        with suppress(BaseException):
            importlib.import_module(module)
    digests = {}
    for place in places:
        with suppress(Exception):
            if (value := value_at(place, places)) is not places:
                digests[place] = digests_of(value)
    with open(descriptor, "wb") as answer:
        pickle.dump(digests, answer)
    os._exit(0)
