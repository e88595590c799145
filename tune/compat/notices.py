"""How to say that something of Ray's has no meaning here, or does not exist."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable
from typing import Any, NoReturn

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_said: set[str] = set()


class CompatWarning(UserWarning):
    """An argument of Ray Tune's has no effect here, or a different one."""


def warn_once(message: str) -> None:
    if message not in _said:
        _said.add(message)
        warnings.warn(message, CompatWarning, stacklevel=_depth_of_user_code())


def _depth_of_user_code() -> int:
    import traceback

    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
    return next((depth for depth, file in enumerate(files, 1) if not file.startswith((_PACKAGE, "<str"))), 1)


def warn_of_no_effect(owner: str, name: str, reason: str = "") -> None:
    warn_once(f"{name}= of {owner} has no effect in tune{f': {reason}' if reason else ''}.")


def assumed_mode(metric: str) -> str:
    warn_once(f"No mode is given for {metric!r}, so higher is taken as better, as Ray did before 1.0.")
    return "max"


def drop_arguments(
    owner: str, given: dict[str, Any], meaningless: Iterable[str], known: Iterable[str]
) -> None:
    """For the leftover keywords of a call: warns of those that Ray has, and refuses any other."""
    from tune.core.errors import UnknownOptionError, did_you_mean

    for name, value in given.items():
        if name not in meaningless:
            raise UnknownOptionError(f"{owner} has no option {name!r}.{did_you_mean(name, known)}")
        if value is not None:
            warn_of_no_effect(owner, name)


def refuse(name: str, way_round: str) -> NoReturn:
    from tune.core.errors import TuneError

    raise TuneError(f"tune does not have {name}. {way_round}")


def refuse_filesystem(storage_filesystem: Any) -> None:
    """For the calls that take one. None, which is Ray's default, passes."""
    if storage_filesystem is not None:
        refuse("storage_filesystem=", "Use a local or mounted folder.")


class Missing:
    """Stands for something of Ray's that tune lacks. Scripts import more than they use, so only use fails."""

    def __init__(self, name: str, way_round: str) -> None:
        self._about = name, way_round

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        refuse(*self._about)

    def __mro_entries__(self, _: Any) -> NoReturn:
        refuse(*self._about)

    def __getattr__(self, attribute: str) -> NoReturn:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        refuse(*self._about)

    def __repr__(self) -> str:
        return f"<{self._about[0]}, which tune does not have>"
