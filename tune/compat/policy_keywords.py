"""The older keywords of the built-in schedulers and searchers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tune.compat.notices import warn_of_no_effect

_MEANINGLESS = {
    "use_early_stopped_trials": "searchers always hear of trials that were stopped early",
    "convert_to_python": "trials always get Python's own types",
    "verbose": "pass verbose= to tune.run",
}


def extend_policies(module: ModuleType) -> None:
    def extend(cls: Any, /, **keywords: Any) -> None:
        super(module.Policy, cls).__init_subclass__(**keywords)
        if cls.__module__.startswith(("tune.schedulers.", "tune.search.")) and "__init__" in vars(cls):
            cls.__init__ = _taking_old_keywords(cls.__init__)

    module.Policy.__init_subclass__ = classmethod(extend)


def with_todays_objective(keywords: dict[str, Any]) -> dict[str, Any]:
    """`reward_attr` named a metric to maximise."""
    if "reward_attr" not in keywords:
        return keywords
    others = {name: value for name, value in keywords.items() if name != "reward_attr"}
    if keywords["reward_attr"] is None:
        return others
    if others.get("metric") or others.get("mode") not in (None, "max"):
        from tune.core.errors import ConfigError

        raise ConfigError('reward_attr="x" is the old way to write metric="x", mode="max". Keep one of them.')
    return others | {"metric": keywords["reward_attr"], "mode": "max"}


def _taking_old_keywords(initialise: Callable[..., None]) -> Callable[..., None]:
    code = initialise.__code__
    own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

    @functools.wraps(initialise)
    def wrapper(self: Any, *arguments: Any, **keywords: Any) -> None:
        for name in [name for name in keywords if name in _MEANINGLESS and name not in own]:
            warn_of_no_effect(type(self).__name__, name, _MEANINGLESS[name])
            del keywords[name]
        initialise(self, *arguments, **with_todays_objective(keywords))

    return wrapper
