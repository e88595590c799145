"""Brings the configs of unfinished trials up to date with a space that was edited before a resume."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tune.core.errors import ConfigError
from tune.core.events import RunStarted
from tune.core.trial import Trial
from tune.runner.plan import Plan
from tune.space.domains import Function, as_domain
from tune.space.paths import children
from tune.space.space import Space
from tune.space.tree import holds_domain
from tune.space.values import Opaque
from tune.storage import codec


class ConfigUpdates:
    """An unfinished trial keeps the values drawn for it, and takes new parameters and edited constants."""

    def __init__(self, past_runs: Sequence[RunStarted], plan: Plan, first_new_trial: int) -> None:
        self._space = plan.context.space
        self._first_new_trial = first_new_trial
        self._past_trees = [
            run.space for run in past_runs if not codec.stored_alike(run.space, self._space.tree)
        ]
        self._notify = plan.context.notify

    def config_for(self, trial: Trial) -> dict[str, Any] | None:
        """None if its config stands."""
        if not self._past_trees or trial.number >= self._first_new_trial:
            return None
        tree = self._space.tree
        config = trial.config
        updated = _with_todays_constants(config, tree, self._past_trees)
        if self._space.has_functions and not codec.stored_alike(updated, config):
            before, after = (
                Space(_pinned(tree, each, keep_functions=True)).decode({}, trial.seed)
                for each in (config, updated)
            )
            updated = _with_differences(updated, before, after)
        updated = Space(_pinned(tree, updated, keep_functions=False)).decode({}, trial.seed)
        if codec.stored_alike(updated, trial.config):
            return None
        self._notify("Earlier trials that go on take the config's new parameters and edited constants.")
        return updated

    def check_loaded(self, trial: Trial) -> None:
        """Raises ConfigError if the trial's stored config holds an object that could not be loaded."""
        if trial.number < self._first_new_trial and (
            lost := _first_placeholder(self.config_for(trial) or trial.config)
        ):
            raise ConfigError(
                f"The config holds {lost.name}, which is no longer in the space and could not be loaded."
            )


def _is_branch(*values: Any) -> bool:
    return all(type(value) is dict and as_domain(value) is None for value in values)


def _with_todays_constants(
    config: dict[str, Any], tree: dict[str, Any], past_trees: list[Any]
) -> dict[str, Any]:
    updated = dict(config)
    for key in config.keys() & tree.keys():
        earlier = [past[key] for past in past_trees if isinstance(past, dict) and key in past]
        if _is_branch(tree[key], config[key]):
            updated[key] = _with_todays_constants(config[key], tree[key], earlier)
        elif not holds_domain(tree[key]) and any(
            codec.stored_alike(before, config[key]) for before in earlier
        ):
            updated[key] = tree[key]
    return updated


def _pinned(tree: dict[str, Any], config: dict[str, Any], *, keep_functions: bool) -> dict[str, Any]:
    """The space with a trial's values in place of its domains. What the trial lacks is left to be drawn."""
    pinned = dict(config)
    for key, part in tree.items():
        if key not in config or (keep_functions and isinstance(part, Function)):
            pinned[key] = part
        elif _is_branch(part, config[key]):
            pinned[key] = _pinned(part, config[key], keep_functions=keep_functions)
    return pinned


def _with_differences(
    config: dict[str, Any], before: dict[str, Any], after: dict[str, Any]
) -> dict[str, Any]:
    """Takes the computed values that the edited constants have changed."""
    updated = dict(config)
    for key in config:
        if (
            _is_branch(config[key], before[key], after[key])
            and config[key].keys() <= before[key].keys() & after[key].keys()
        ):
            updated[key] = _with_differences(config[key], before[key], after[key])
        elif not codec.stored_alike(before[key], after[key]):
            updated[key] = after[key]
    return updated


def _first_placeholder(value: Any) -> Opaque | None:
    if isinstance(value, Opaque):
        return value
    return next(filter(None, (_first_placeholder(item) for _, item in children(value))), None)
