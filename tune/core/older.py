"""The seam between today's API and Ray Tune's older spellings.

Code below `tune.compat` reaches it only through this file, by name, at the moment that an older spelling is
used. `import tune` loads this file, so it imports little.
"""

from __future__ import annotations

import functools
import importlib.util
import operator
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from tune.core.garbage import rarely_collecting

_Function = TypeVar("_Function", bound=Callable[..., Any])

OLDER_MODULES = os.path.join(os.path.dirname(os.path.dirname(__file__)), "compat", "modules")
"""The folder with Ray Tune's other import paths. A package that has some lists it in its `__path__`."""


def _loaded(place: str) -> Any:
    """What is at `module:name`. `pkgutil.resolve_name` would compile a regex in every trial's process."""
    module, _, name = place.partition(":")
    found = importlib.import_module(module)
    return operator.attrgetter(name)(found) if name else found


def lazy_names(package: str, places: Mapping[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for a package, which loads a name from its `module:name`, or one of its modules."""

    def find(name: str) -> Any:
        if name in places:
            with rarely_collecting():
                vars(sys.modules[package])[name] = value = _loaded(places[name])
            return value
        may_be_module = (
            name.isidentifier() and not name.startswith("_") and "__path__" in vars(sys.modules[package])
        )
        if may_be_module and importlib.util.find_spec(f"{package}.{name}"):
            return importlib.import_module(f"{package}.{name}")
        from tune.core.errors import near_miss_hint

        hint = near_miss_hint(name, dir(sys.modules[package]))
        raise AttributeError(f"module {package!r} has no attribute {name!r}.{hint}")

    return find


def in_compat(place: str) -> Callable[..., Any]:
    """Stands for the function at `module:name` in `tune.compat`, which loads when it is called.

    In the body of a class it makes a method, or with `property` an attribute.
    """

    def forward(*arguments: Any, **keywords: Any) -> Any:
        return _loaded(f"tune.compat.{place}")(*arguments, **keywords)

    forward.__name__ = forward.__qualname__ = place.partition(":")[2]
    forward.__doc__ = f"For scripts written for Ray Tune: see tune.compat.{place}."
    return forward


def also_takes(*older: str, through: str) -> Callable[[_Function], _Function]:
    """Lets a function take older keywords too.

    A call that has one goes to `through`, in `tune.compat`, with the function before its arguments.
    """

    def decorate(function: _Function) -> _Function:
        @functools.wraps(function)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            if keywords.keys().isdisjoint(older):
                return function(*arguments, **keywords)
            return in_compat(through)(function, *arguments, **keywords)

        return cast(_Function, wrapper)

    return decorate


def is_compat_loaded() -> bool:
    """Whether the program has used an older spelling, such as `ray.init`, that may bear on its runs."""
    return "tune.compat" in sys.modules


def local_path(path: Any) -> Any:
    """A `file://` URI as a path. Ray asks for one in place of a relative path, so scripts have them."""
    return path.removeprefix("file://") if isinstance(path, str) and path.startswith("file:///") else path
