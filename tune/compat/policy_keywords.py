"""The older keywords and methods of the built-in schedulers and searchers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tune.compat.attributes import add_attributes
from tune.compat.notices import refuse, warn_of_no_effect, warn_once

_MEANINGLESS = {
    "use_early_stopped_trials": "searchers always hear of trials that were stopped early",
    "convert_to_python": "trials always get Python's own types",
    "verbose": "pass verbose= to tune.run",
}
_LEARNS_FROM_THE_FOLDER = "A searcher learns from the experiment's folder: run again with resume=True."


def extend_policies(module: ModuleType) -> None:
    def extend(cls: Any, /, **keywords: Any) -> None:
        super(module.Policy, cls).__init_subclass__(**keywords)
        if cls.__module__.startswith(("tune.schedulers.", "tune.search.")) and "__init__" in vars(cls):
            cls.__init__ = _taking_old_keywords(cls.__init__)

    module.Policy.__init_subclass__ = classmethod(extend)


def extend_searchers(module: ModuleType) -> None:
    add_attributes(module.SearchAlgorithm, save=_save, restore=_restore, restore_from_dir=_restore)


def _save(searcher: Any, checkpoint_path: Any) -> None:
    """Scripts call this after a long run, which an error would spoil."""
    warn_once(f"{type(searcher).__name__}.save writes nothing in tune. {_LEARNS_FROM_THE_FOLDER}")


def _restore(searcher: Any, *_: Any, **__: Any) -> None:
    refuse(f"saved states for {type(searcher).__name__} to restore", _LEARNS_FROM_THE_FOLDER)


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
    import inspect

    code = inspect.unwrap(initialise).__code__
    own = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]

    @functools.wraps(initialise)
    def wrapper(self: Any, *arguments: Any, **keywords: Any) -> None:
        for name in [name for name in keywords if name in _MEANINGLESS and name not in own]:
            warn_of_no_effect(type(self).__name__, name, _MEANINGLESS[name])
            del keywords[name]
        if "policy_file" in keywords and "source" in own:
            keywords["source"] = keywords.pop("policy_file")
        initialise(self, *arguments, **with_todays_objective(keywords))

    return wrapper
