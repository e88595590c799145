"""What a resume has changed: says it, refuses what cannot be honoured, and updates unfinished trials."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tune.core.errors import ConfigError
from tune.core.events import RunStarted
from tune.core.policy import unlisted
from tune.core.ranking import Objective
from tune.core.trial import Trial
from tune.runner.plan import Plan
from tune.space.domains import Domain, Function
from tune.space.space import Space
from tune.space.tree import as_domain, children, holds_domain
from tune.space.values import Opaque, fingerprint, flatten, label
from tune.storage import codec

_ABSENT: Any = object()
_NOT_SET = "not set"
_START_ANEW = "Put it back, or start a new experiment under another name."


def _same(first: Any, second: Any) -> bool:
    """As the journal sees them, since one may have been read from it."""
    if first is _ABSENT or second is _ABSENT:
        return first is second
    return fingerprint(codec.encode(first)) == fingerprint(codec.encode(second))


def _show(value: Any) -> str:
    stored = None if value is _ABSENT else codec.decode(codec.encode(value))
    return _NOT_SET if stored is None else repr(stored) if isinstance(stored, str | Domain) else label(stored)


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    pairs = ((key, old.get(key, _ABSENT), new.get(key, _ABSENT)) for key in {**old, **new})
    return [(key, before, after) for key, before, after in pairs if not _same(before, after)]


def _objectives(objectives: Sequence[Objective], field: str) -> Any:
    return unlisted([getattr(objective, field) for objective in objectives])


def refuse_impossible_changes(past: RunStarted, plan: Plan) -> None:
    fixed = {
        "metric": (_objectives(past.objectives, "metric"), _objectives(plan.context.objectives, "metric")),
        "mode": (_objectives(past.objectives, "mode"), _objectives(plan.context.objectives, "mode")),
        "seed": (past.seed, plan.context.seed),
        "seeds_per_config": (past.settings.get("seeds_per_config", 1), plan.seeds_per_config),
    }
    old, new = past.settings.get("scheduler", {}), plan.settings["scheduler"]
    if old.get("type") != new["type"]:
        fixed["scheduler"] = old.get("type"), new["type"]
    for name, before, after in _differences(old, new):
        is_raised = (
            name == "max_t"
            and isinstance(before, int | float)
            and isinstance(after, int | float)
            and after > before
        )
        # A later release may give a scheduler new settings. Its own metric may move to `run`, or back.
        is_moved = (
            name in ("metric", "mode") and None in (before, after) and (before or after) == fixed[name][0]
        )
        if not is_raised and not is_moved and _ABSENT is not before and _ABSENT is not after:
            fixed[f"the scheduler's {name}"] = before, after
    for name, (before, after) in fixed.items():
        if not _same(before, after):
            raise ConfigError(
                f"Cannot resume with {name} changed from {_show(before)} to {_show(after)}: "
                f"the trials so far were run and judged by it. {_START_ANEW}"
            )


def describe_changes(past: RunStarted, plan: Plan) -> list[str]:
    old = flatten({**past.settings, "config": past.space})
    new = flatten({**plan.settings, "config": plan.context.space.tree})
    changes = _differences(old, new)
    retyped = tuple(key.removesuffix("type") for key, _, _ in changes if key == "search_alg/type")
    lines = []
    for key, before, after in changes:
        if key == "name" or (key.startswith(retyped) and not key.endswith("/type")):
            continue
        title, was, now = (
            key.removesuffix("/type") if key.startswith(retyped) else key,
            _show(before),
            _show(after),
        )
        if was != now or was != _NOT_SET:
            lines.append(f"{title}: {was} -> {now if now != was else 'other values inside'}")
    return lines


def asks_for_other_trials(past: RunStarted, plan: Plan) -> bool:
    return not _same(
        [past.space, past.settings.get("num_samples")],
        [plan.context.space.tree, plan.settings["num_samples"]],
    )


def limits_differ(past: RunStarted, plan: Plan) -> bool:
    return not all(_same(past.settings.get(key), plan.settings.get(key)) for key in ("stop", "scheduler"))


class ConfigUpdates:
    """An unfinished trial keeps the values drawn for it, and takes new parameters and edited constants."""

    def __init__(self, past_runs: Sequence[RunStarted], plan: Plan, first_new_trial: int) -> None:
        self._space, self._first_new_trial = plan.context.space, first_new_trial
        self._past_trees = [run.space for run in past_runs if not _same(run.space, self._space.tree)]
        self._notify = plan.context.notify

    def config_for(self, trial: Trial) -> dict[str, Any] | None:
        """None if its config stands."""
        if not self._past_trees or trial.number >= self._first_new_trial:
            return None
        tree, config = self._space.tree, trial.config
        updated = _with_todays_constants(config, tree, self._past_trees)
        if self._space.has_functions and not _same(updated, config):
            before, after = (
                Space(_pinned(tree, each, keep_functions=True)).decode({}, trial.seed)
                for each in (config, updated)
            )
            updated = _with_differences(updated, before, after)
        updated = Space(_pinned(tree, updated, keep_functions=False)).decode({}, trial.seed)
        if _same(updated, trial.config):
            return None
        self._notify("Earlier trials that go on take the config's new parameters and edited constants.")
        return updated

    def check_loaded(self, trial: Trial) -> None:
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
        elif not holds_domain(tree[key]) and any(_same(before, config[key]) for before in earlier):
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
        elif not _same(before[key], after[key]):
            updated[key] = after[key]
    return updated


def _first_placeholder(value: Any) -> Opaque | None:
    if isinstance(value, Opaque):
        return value
    return next(filter(None, (_first_placeholder(item) for _, item in children(value))), None)
