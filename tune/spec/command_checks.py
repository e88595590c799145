"""What can be told about a command before any trial runs it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from tune.space.tree import domains_in, path_name
from tune.worker.wrappers import Wrapped


def check_command(trainable: Any, options: Mapping[str, Any], *, on_this_machine: bool = True) -> None:
    """Other trainables pass."""
    target = trainable.target if isinstance(trainable, Wrapped) else trainable
    if type(target).__module__ != "tune.worker.command":  # Loading it would slow every other run's start.
        return
    from tune.worker.command_line import check_placeholders, placeholders

    space = options.get("config") or {}
    if not isinstance(space, Mapping):
        return
    added = [
        key
        for holder, name in _BRING_PARAMETERS
        if isinstance(more := _setting(options.get(holder), name), Mapping)
        for key in more
    ]
    check_placeholders(target.words, dict(space), added)
    if not on_this_machine:
        return
    executor = options.get("executor")
    if "ray" not in str(_setting(executor, "type") or executor).lower():  # A cluster's nodes have their own.
        target.check_program()
    used = [f"{name.replace('.', '/')}/" for name in placeholders(target.words)]
    searched = (f"{path_name(path).replace('.', '/')}/" for path, _ in domains_in(dict(space)))
    unused = [
        name[:-1]
        for name in searched
        if not any(name.startswith(each) or each.startswith(name) for each in used)
    ]
    if unused and not {"args/", "config_file/"} & set(used):
        warnings.warn(
            f"The command is not given {', '.join(unused)}. Add {{{unused[0]}}} or {{args}}, "
            "unless the program reads $TUNE_CONFIG_FILE or other parameters follow from them.",
            stacklevel=4,
        )


_BRING_PARAMETERS = (
    ("scheduler", "hyperparam_mutations"),
    ("scheduler", "hyperparam_bounds"),
    ("search_alg", "space"),
)


def _setting(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
