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
from tune.fingerprint.objects import CODE, derives_from, is_cached
from tune.fingerprint.syntax import digest_of
from tune.shipping.libraries import is_of_one_process, is_own
from tune.space.domains import Domain
from tune.space.values import native

Memo = dict[object, tuple[Any, str]]
"""Digests by their values' ids or addresses. Each holds its value, so that no other can take its key."""

_SCALARS = frozenset({type(None), bool, int, float, complex, range, types.EllipsisType})
_MANY = 200
_DEEPEST = 100
_CHUNK_BYTES = 1 << 24
_MOST_READ_BYTES = 1 << 28
_SAMPLES = 1024
_NO_DATA = (Domain, Policy, Stopper, random.Random, type(os.environ))
_NO_DATA_BELOW = (
    "tune.executors.",
    "tune.loggers.",
    "tune.analysis.",
    "numpy.random.",
    "weakref.",
    "_weakref",
)
"""Executors, callbacks and so on, the user's subclasses too."""


def without_inherited(values: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """A copy of `os.environ` counts only for what was changed in it."""
    if "PATH" not in values or 2 * sum(name in values for name in os.environ) <= len(os.environ):
        return values
    return {name: value for name, value in values.items() if os.environ.get(str(name)) != value}


def sampled_digest(size: int, read: Callable[[int, int], bytes | memoryview]) -> str:
    """Of what lies on a disk, from `read(start, length)`. Past 256 MB, of evenly spread parts."""
    length = _MOST_READ_BYTES // _SAMPLES
    spread = ((size - length) * number // (_SAMPLES - 1) for number in range(_SAMPLES))
    digest = hashlib.sha256()
    for start in range(0, size, length) if size <= _MOST_READ_BYTES else spread:
        digest.update(read(start, length))
    return digest_of(size, digest.hexdigest())


class Paths:
    """Writes the paths in a text from a folder of the project's, or else leaves them as they are."""

    def __init__(self, folder: str, temporary: Mapping[str, str], *, is_relative: bool) -> None:
        """`temporary` has what stands for each path that is new at every start."""
        self.were_found = False
        self._is_relative = is_relative
        self._temporary = dict(sorted(temporary.items(), reverse=True))
        self._heights = {
            str(each): height
            for start in map(PurePath, (folder, os.path.realpath(folder)))
            for height, each in enumerate([start, *start.parents][:-1])
        }
        self._tops = [each for each in self._heights if each.count(os.sep) == 1]
        folders = "|".join(map(re.escape, sorted(self._heights, key=len, reverse=True)))
        self._pattern = rf"(?<![\w.-])({folders})(?![\w.-])"

    def may_be_in(self, packed: bytes) -> bool:
        """A quick test for much text."""
        return any(os.fsencode(top) in packed for top in (*self._tops, *self._temporary))

    def written(self, text: str) -> str:
        """The text to digest."""
        for path, stand_in in self._temporary.items():
            text = text.replace(path, stand_in)
        has_paths = any(map(text.__contains__, self._tops))
        self.were_found |= has_paths
        if has_paths and self._is_relative:
            return re.sub(self._pattern, lambda found: f"<{self._heights[found[0]]} up>", text)
        return text


class Digests:
    """Goes through data. Functions, classes and modules are left to `of_code`."""

    def __init__(
        self, of_code: Callable[[Any], str], paths: Paths, costly: Memo, unordered: Collection[int]
    ) -> None:
        """`costly` keeps digests of large data that do not depend on `paths`. `unordered` has lists' ids."""
        self.orders: list[str] = []
        """A digest of the order of each of the `unordered` lists that was met."""
        self.unreadable = 0
        """How many objects so far could not be looked into."""
        self.paths = paths
        self._of_code = of_code
        self._costly = costly
        self._unordered = unordered
        self._known: Memo = {}
        self._depth = 0

    def of(self, value: Any) -> str:
        """Text that is the same for equal values."""
        kind = type(value)
        if kind is str:
            return repr(self.paths.written(value))
        if kind in _SCALARS:
            return hex(value) if kind is int else repr(value)
        if id(value) in self._known or self._depth > _DEEPEST:
            return self._known.get(id(value), (value, kind.__name__))[1]
        self._known[id(value)] = value, "<cycle>"
        self._depth += 1
        try:
            digest = digest_of(self._contents(value))
        except Exception:  # No odd object may keep a run from starting.
            digest = kind.__name__
        self._depth -= 1
        self._known[id(value)] = value, digest
        return digest

    def _all(self, *values: Any) -> list[str]:
        return [self.of(value) for value in values]

    def _contents(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple, dict, set, frozenset):
            return self._container(value)
        if issubclass(kind, CODE):
            return self._of_code(value)
        if issubclass(kind, _NO_DATA) or is_of_one_process(value) or derives_from(kind, *_NO_DATA_BELOW):
            return None
        if kind in (bytes, bytearray, memoryview):
            return hashlib.sha256(value).hexdigest()
        if isinstance(value, PurePath):
            return self.of(os.fspath(value))
        if _is_a(value, "torch", "Tensor"):
            return str(value.dtype), tuple(value.shape), self._remembered(id(value), value, _digest_of_tensor)
        if _is_a(value, "numpy", "ndarray"):
            return self._array(value)
        try:
            parts = _parts_of(value)
        except Exception:  # It cannot be pickled, as a connection or a native library's matrix cannot.
            self.unreadable += 1
            parts = [kind, getattr(value, "__dict__", None)]
        return self._all(*parts)

    def _container(self, value: Any) -> Any:
        if id(value) in self._unordered:
            digests = self._all(*value)
            self.orders.append(digest_of(digests))
            return sorted(digests)
        items = without_inherited(value) if type(value) is dict else value
        if len(items) >= _MANY:
            with suppress(TypeError, ValueError, OverflowError, RecursionError, msgspec.EncodeError):
                return self.of(items[0] if type(items) in (list, tuple) else None), self._many(items)
        if type(value) is dict:
            return [
                (self.of(key), self.of(items[key]))
                for key in sorted(items, key=self.of)
                if not issubclass(type(items[key]), Domain) and not is_credential(key, items[key])
            ]
        digests = self._all(*value)
        return type(value).__name__, digests if type(value) in (list, tuple) else sorted(digests)

    def _many(self, items: Any) -> str:
        """Quickly, by way of a format that has no classes. Those of the first item stand for the rest."""
        if id(items) in self._costly:
            return self._costly[id(items)][1]
        holds_objects = False

        def plain(item: Any) -> Any:
            nonlocal holds_objects
            number = native(item)
            holds_objects |= number is item
            return self.of(item) if number is item else number

        has_other_keys = isinstance(items, dict) and set(map(type, items)) <= {int, tuple}
        ordered = sorted(items.items()) if has_other_keys else items
        packed = msgspec.msgpack.encode(ordered, order="deterministic", enc_hook=plain)
        if self.paths.may_be_in(packed):
            text = msgspec.json.encode(ordered, order="deterministic", enc_hook=plain).decode()
            return hashlib.sha256(self.paths.written(text).encode()).hexdigest()
        digest = hashlib.sha256(packed).hexdigest()
        if not holds_objects:
            self._costly[id(items)] = items, digest
        return digest

    def _array(self, array: Any) -> Any:
        if _is_a(array, "numpy.ma", "MaskedArray"):
            return self._all(array.data, array.mask)
        if array.dtype.names:  # Between the fields there may be bytes that mean nothing.
            return array.dtype.names, self._all(*(array[name] for name in array.dtype.names))
        if array.dtype.hasobject:
            return array.shape, self.of(array.ravel().tolist())
        # By its memory, since a table hands out a new view of a column each time.
        memory = repr(array.__array_interface__)
        return array.dtype.str, array.shape, self._remembered(memory, array, _digest_of_array)

    def _remembered(self, key: object, value: Any, digest: Callable[[Any], str]) -> str:
        if key not in self._costly:
            self._costly[key] = value, digest(value)
        return self._costly[key][1]


def _is_a(value: Any, module: str, name: str) -> bool:
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))


def _digest_of_array(array: Any) -> str:
    numpy = sys.modules["numpy"]
    if isinstance(array, numpy.memmap) and array.flags.c_contiguous and array.nbytes > _MOST_READ_BYTES:
        memory = array.reshape(-1).view(numpy.uint8).data
        return sampled_digest(array.nbytes, lambda start, length: memory[start : start + length])
    digest = hashlib.sha256()
    array = numpy.atleast_1d(numpy.asarray(array))
    rows = max(1, _CHUNK_BYTES * len(array) // max(array.nbytes, 1))
    for start in range(0, len(array) if array.nbytes else 0, rows):  # A view is copied a little at a time.
        digest.update(numpy.ascontiguousarray(array[start : start + rows]).reshape(-1).view(numpy.uint8))
    return digest.hexdigest()


def _digest_of_tensor(tensor: Any) -> str:
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided:
        sparse = tensor.detach().to_sparse_coo().coalesce()
        return digest_of(_digest_of_tensor(sparse.indices()), _digest_of_tensor(sparse.values()))
    plain = tensor.detach().dequantize() if tensor.is_quantized else tensor.detach().resolve_conj()
    return _digest_of_array(plain.cpu().contiguous().reshape(-1).view(torch.uint8).numpy())


def _parts_of(value: Any) -> list[Any]:
    """The values that stand for an object."""
    match value:
        case enum.Enum():
            return [type(value), value.name, value.value]
        case types.MethodType():
            return [value.__func__, value.__self__]
        case staticmethod() | classmethod():
            return [type(value), value.__func__]
        case property():
            return [value.fget, value.fset]
        case functools.cached_property():
            return [value.func]
        case types.MappingProxyType():
            return [dict(value)]
    return _parts_of_table(value) if derives_from(type(value), "pandas.") else _pickled_parts(value)


def _parts_of_table(value: Any) -> list[Any]:
    """A pandas object's labels and columns. What it pickles depends on how it was put together."""
    pandas = sys.modules["pandas"]
    match value:
        case pandas.DataFrame():
            return [value.columns, value.index, *(column.array for _, column in value.items())]
        case pandas.Series():
            return [value.name, value.index, value.array]
        case pandas.MultiIndex():
            return [value.get_level_values(level) for level in range(value.nlevels)]
        case pandas.Index():
            return [value.name, value.array]
        case pandas.Categorical():
            return [value.categories, value.codes, value.ordered]
        case pandas.api.extensions.ExtensionArray() if value.dtype.kind in "mM" and hasattr(value, "asi8"):
            return [str(value.dtype), value.asi8]
        case pandas.api.extensions.ExtensionArray():
            numbers = value.dtype.kind in "biufc"
            return [str(value.dtype), value.to_numpy() if numbers else value.to_numpy(object, na_value=None)]
    return _pickled_parts(value)


def _pickled_parts(value: Any) -> list[Any]:
    """What pickle would save of an object, less what it has cached."""
    kind = type(value)
    if "__wrapped__" in getattr(value, "__dict__", {}) and not is_own(kind.__module__):
        return [kind, vars(value)["__wrapped__"]]  # Without the state of a library's decorator.
    reducer = copyreg.dispatch_table.get(kind)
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
