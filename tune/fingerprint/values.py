"""Digests of data that are the same in every process.

`tune.space.values.fingerprint` cannot serve: journals hold its text, and it stops at a function's name.
"""

from __future__ import annotations

import copyreg
import enum
import functools
import hashlib
import os
import random
import re
import sys
import types
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import msgspec

from tune.core.credentials import is_credential
from tune.core.policy import Policy
from tune.core.stopper import Stopper
from tune.executors.base import Executor
from tune.fingerprint.source import is_own
from tune.fingerprint.syntax import digest_of
from tune.loggers.callbacks import Callback
from tune.space.domains import Domain
from tune.space.values import native

MISSING: Any = type("Missing", (), {})()

_SCALARS = frozenset({type(None), bool, float, complex, range, types.EllipsisType})
_MANY = 200
_DEEPEST = 100
_CHUNK_BYTES = 1 << 24
_MOST_READ_BYTES = 1 << 28
_SAMPLES = 1024
_NO_DATA = (Domain, Policy, Stopper, Executor, Callback, random.Random, type(os.environ))
_NO_DATA_IN = re.compile(
    r"_?(logging|loguru|structlog|rich|tqdm|wandb|mlflow|tensorboardX|torch\.utils\.tensorboard"
    r"|thread|threading|queue|concurrent|multiprocessing|weakref|weakrefset|numpy\.random|tune\.analysis)(\.|$)"
)


def without_inherited(values: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """A copy of `os.environ` counts only for what was changed in it."""
    if "PATH" not in values or 2 * sum(name in values for name in os.environ) <= len(os.environ):
        return values
    return {name: value for name, value in values.items() if os.environ.get(str(name)) != value}


def sampled_digest(size: int, read: Callable[[int, int], bytes | memoryview]) -> str:
    """Of what lies on a disk, from `read(start, length)`. Past 256 MB, of evenly spread parts."""
    if size <= _MOST_READ_BYTES:
        length, starts = _CHUNK_BYTES, [*range(0, size, _CHUNK_BYTES)]
    else:
        length = _MOST_READ_BYTES // _SAMPLES
        starts = [(size - length) * number // (_SAMPLES - 1) for number in range(_SAMPLES)]
    digest = hashlib.sha256()
    for start in starts:
        digest.update(read(start, length))
    return digest_of(size, digest.hexdigest())


class Paths:
    """Writes the paths in a text from a folder of the project's, or else leaves them as they are."""

    def __init__(self, folder: str, temporary: Mapping[str, str], *, is_relative: bool) -> None:
        """`temporary` has what stands for each path that is new at every start."""
        self.were_found, self._is_relative = False, is_relative
        self._temporary = sorted(temporary.items(), reverse=True)
        self._heights: dict[str, int] = {}
        self._tops: set[str] = set()
        for start in (folder, os.path.realpath(folder)):
            above = [str(each) for each in (PurePath(start), *PurePath(start).parents)][:-1]
            self._heights |= {each: height for height, each in enumerate(above)}
            self._tops.update(above[-1:])
        self._any = "|".join(map(re.escape, sorted(self._heights, key=len, reverse=True)))

    def may_be_in(self, packed: bytes) -> bool:
        """A quick test for much text."""
        return any(os.fsencode(top) in packed for top in (*self._tops, *dict(self._temporary)))

    def written(self, text: str) -> str:
        """The text to digest."""
        for path, stand_in in self._temporary:
            text = text.replace(path, stand_in)
        if not any(map(text.__contains__, self._tops)):
            return text
        self.were_found = True
        if not self._is_relative:
            return text
        pattern = rf"(?<![\w.-])({self._any})(?![\w.-])"
        return re.sub(pattern, lambda found: f"<{self._heights[found[0]]} up>", text)


class Digests:
    """Goes through data. Functions, classes and modules are left to `of_code`."""

    def __init__(
        self,
        of_code: Callable[[Any], str],
        paths: Paths,
        arrays: dict[int, tuple[Any, str]],
        unordered: Collection[int],
    ) -> None:
        """`arrays` remembers costly digests that do not depend on `paths`. `unordered` has lists' ids."""
        self._unordered = unordered
        self.orders: list[str] = []
        """A digest of the order of each of those that was met."""
        self._of_code, self._paths, self._arrays = of_code, paths, arrays
        self._known: dict[int, tuple[Any, str]] = {}
        self._depth = 0
        self.unreadable = 0
        """How many objects so far could not be looked into."""

    def of(self, value: Any) -> str:
        """Text that is the same for equal values."""
        kind = type(value)
        if kind is str:
            return repr(self._paths.written(value))
        if kind in _SCALARS or kind is int:
            return hex(value) if kind is int else repr(value)
        if id(value) in self._known or self._depth > _DEEPEST:
            return self._known.get(id(value), (value, kind.__name__))[1]
        self._known[id(value)] = value, "<cycle>"  # Holding the value keeps its id its own.
        self._depth += 1
        try:
            digest = digest_of(self._contents(value))
        except Exception:  # No odd object may keep a run from starting.
            digest = kind.__name__
        finally:
            self._depth -= 1
        self._known[id(value)] = value, digest
        return digest

    def _all(self, *values: Any) -> list[str]:
        return [self.of(value) for value in values]

    def _contents(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, type | types.FunctionType | types.ModuleType):
            return self._of_code(value)
        if issubclass(kind, _NO_DATA) or _NO_DATA_IN.match(str(kind.__module__)):
            return None
        if kind in (list, tuple, dict, set, frozenset):
            return self._container(value)
        if kind in (bytes, bytearray, memoryview):
            return hashlib.sha256(value).hexdigest()
        if isinstance(value, enum.Enum):
            return self._all(kind, value.name, value.value)
        if isinstance(value, PurePath):
            return self.of(os.fspath(value))
        if (parts := _wrapped_by(value) or _table(value)) is not None:
            return self._all(*parts)
        if _is_a(value, "numpy", "ndarray") or _is_a(value, "torch", "Tensor"):
            return self._array(value)
        try:
            saved = _saved_of(value)
        except Exception:  # It cannot be pickled, as a connection or a native library's matrix cannot.
            self.unreadable += 1
            saved = [kind, getattr(value, "__dict__", None)]
        return self._all(*saved)

    def _container(self, value: Any) -> Any:
        if id(value) in self._unordered:
            self.orders.append(digest_of(digests := self._all(*value)))
            return sorted(digests)
        items = without_inherited(value) if type(value) is dict else value
        if len(items) >= _MANY:
            with suppress(TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError):
                return self._many(items)
        if type(value) is dict:
            keys = sorted(((self.of(key), key) for key in items), key=lambda pair: pair[0])
            return [
                (text, self.of(items[key]))
                for text, key in keys
                if not issubclass(type(items[key]), Domain) and not is_credential(key, items[key])
            ]
        digests = self._all(*value)
        return type(value).__name__, digests if type(value) in (list, tuple) else sorted(digests)

    def _many(self, items: Any) -> Any:
        """Quickly, by way of a format that has no classes. Those of the first item stand for the rest."""
        original, is_plain = items, True
        first = self.of(items[0] if type(items) in (list, tuple) else None)
        if id(original) in self._arrays:
            return first, self._arrays[id(original)][1]

        def plain(item: Any) -> Any:
            nonlocal is_plain
            if (number := native(item)) is not item:
                return number
            is_plain = False
            return self.of(item)

        if isinstance(items, dict) and set(map(type, items)) <= {int, tuple}:
            items = sorted(items.items())
        packed = msgspec.msgpack.encode(items, order="deterministic", enc_hook=plain)
        if self._paths.may_be_in(packed):
            text = msgspec.json.encode(items, order="deterministic", enc_hook=plain).decode()
            packed, is_plain = self._paths.written(text).encode(), False
        digest = hashlib.sha256(packed).hexdigest()
        if is_plain:
            self._arrays[id(original)] = original, digest
        return first, digest

    def _array(self, value: Any) -> Any:
        if _is_a(value, "torch", "Tensor"):
            return str(value.dtype), tuple(value.shape), self._remembered(value, _digest_of_tensor)
        if _is_a(value, "numpy.ma", "MaskedArray"):
            return self._all(value.data, value.mask)
        if value.dtype.names:  # Between the fields there may be bytes that mean nothing.
            return value.dtype.names, self._all(*(value[name] for name in value.dtype.names))
        if value.dtype.hasobject:
            return value.shape, self.of(value.ravel().tolist())
        return value.dtype.str, value.shape, self._remembered(value, _digest_of_array)

    def _remembered(self, value: Any, digest: Callable[[Any], str]) -> str:
        if id(value) not in self._arrays:
            self._arrays[id(value)] = value, digest(value)
        return self._arrays[id(value)][1]


def step_into(value: Any, step: str | tuple[Any]) -> Any:
    """An attribute or an item, or else `MISSING`. Runs none of the user's code."""
    if not isinstance(step, str):
        return dict.get(value, step[0], MISSING) if issubclass(type(value), dict) else MISSING
    if isinstance(value, types.ModuleType) and not is_own(value.__name__):
        return MISSING
    if issubclass(type(value), type):
        inner = vars(value).get(step, MISSING) if is_own(value.__module__) else MISSING
        return MISSING if hasattr(type(inner), "__get__") else inner
    if any(hasattr(type(vars(base).get(step)), "__get__") for base in type(value).__mro__):
        return MISSING
    try:
        return object.__getattribute__(value, "__dict__").get(step, MISSING)
    except AttributeError:
        return MISSING


def is_record(value: Any) -> bool:
    """Whether it is a set of attributes that only the user's code gives a meaning."""
    kind = type(value)
    if kind is types.SimpleNamespace or _is_a(value, "argparse", "Namespace"):
        return True
    bases = [base for base in kind.__mro__[:-1] if base.__module__ not in ("abc", "typing")]
    special = {"__getattr__", "__getattribute__", "__slots__"}
    return bool(bases) and all(is_own(base.__module__) and special.isdisjoint(vars(base)) for base in bases)


def inherited(value: Any, step: str | tuple[Any]) -> list[Any]:
    """What a record's classes have under this name. A property is given as its function."""
    if not isinstance(step, str) or not is_record(value):
        return []
    members = (vars(base)[step] for base in type(value).__mro__ if step in vars(base))
    return [
        each.fget
        if type(each) is property
        else each.func
        if type(each) is functools.cached_property
        else each
        for each in members
    ]


def is_generator(value: Any) -> bool:
    """Whether it draws random numbers. Its state is no data, since trials and the script advance it."""
    return issubclass(type(value), random.Random) or str(type(value).__module__).startswith("numpy.random")


def _is_a(value: Any, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def _digest_of_array(array: Any) -> str:
    numpy = sys.modules["numpy"]
    if isinstance(array, numpy.memmap) and array.flags.c_contiguous and array.nbytes > _MOST_READ_BYTES:
        memory = array.reshape(-1).view(numpy.uint8).data
        return sampled_digest(array.nbytes, lambda start, length: memory[start : start + length])
    digest, array = hashlib.sha256(), numpy.atleast_1d(numpy.asarray(array))
    rows = max(1, _CHUNK_BYTES * len(array) // max(array.nbytes, 1))
    for start in range(0, len(array) if array.nbytes else 0, rows):  # A view is copied a little at a time.
        digest.update(numpy.ascontiguousarray(array[start : start + rows]).reshape(-1).view(numpy.uint8))
    return digest.hexdigest()


def _digest_of_tensor(tensor: Any) -> str:
    torch, tensor = sys.modules["torch"], tensor.detach()
    if tensor.layout != torch.strided:
        tensor = tensor.to_sparse_coo().coalesce()
        return digest_of(_digest_of_tensor(tensor.indices()), _digest_of_tensor(tensor.values()))
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.resolve_conj()
    return _digest_of_array(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy())


def _table(value: Any) -> list[Any] | None:
    """A pandas object's labels and columns. What it pickles depends on how it was put together."""
    if _is_a(value, "pandas", "DataFrame"):
        return [value.columns, value.index, *(column.array for _, column in value.items())]
    if _is_a(value, "pandas", "Series"):
        return [value.name, value.index, value.array]
    if _is_a(value, "pandas", "MultiIndex"):
        return [value.get_level_values(level) for level in range(value.nlevels)]
    if _is_a(value, "pandas", "Index"):
        return [value.name, value.array]
    if _is_a(value, "pandas", "Categorical"):
        return [value.categories, value.codes, value.ordered]
    if _is_a(value, "pandas.api.extensions", "ExtensionArray"):
        if value.dtype.kind in "mM" and hasattr(value, "asi8"):
            return [str(value.dtype), value.asi8]
        numbers = value.dtype.kind in "biufc"
        return [str(value.dtype), value.to_numpy() if numbers else value.to_numpy(object, na_value=None)]
    return None


def _wrapped_by(value: Any) -> list[Any] | None:
    """The code in a method, a property or a library's decorator, without the decorator's own state."""
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, staticmethod | classmethod):
        return [type(value), value.__func__]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, functools.cached_property):
        return [value.func]
    if isinstance(value, types.MappingProxyType):
        return [dict(value)]
    return None


def _saved_of(value: Any) -> list[Any]:
    """What pickle would save of an object, less what it has cached."""
    kind = type(value)
    reducer = copyreg.dispatch_table.get(kind)
    attributes = getattr(value, "__dict__", {})
    if "__wrapped__" in attributes and not is_own(kind.__module__):
        return [kind, attributes["__wrapped__"]]
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):  # The name of a global, such as a built-in function.
        return [kind, str(getattr(value, "__module__", "")).partition(".")[0], reduced]
    parts: list[Any] = [list(part) if isinstance(part, Iterator) else part for part in reduced]
    if len(parts) > 2 and type(parts[2]) is dict:
        addresses = {id(value), *map(id, parts[2].values())}  # scikit-learn's vectorizers keep one.
        parts[2] = {
            name: each
            for name, each in parts[2].items()
            if not is_cached(kind, name, each) and not (type(each) is int and each in addresses)
        } or None
    if isinstance(value, set | frozenset):
        parts[1] = set(value)
    elif isinstance(value, dict) and not isinstance(value, OrderedDict) and len(parts) > 4 and parts[4]:
        parts[4] = dict(parts[4])  # Their order may be that of a set.
    return [kind, *parts]


def is_cached(kind: type, name: object, value: object) -> bool:
    """Whether this attribute of an instance only holds what has been computed."""
    if not isinstance(name, str):
        return False
    if any(isinstance(vars(base).get(name), functools.cached_property) for base in kind.__mro__):
        return True
    return isinstance(value, dict) and re.fullmatch(r"\w*(cache|memo)", name) is not None
