"""Makes a whole config of the `baseline` option, and refuses one that leaves something to be drawn."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from tune.core.checks import refusal
from tune.core.errors import ConfigError, did_you_mean, first_few, near_miss_hint
from tune.search._given_points import nested
from tune.space.constructors import uniform
from tune.space.domains import Choice, Function, Numeric, as_domain
from tune.space.errors import SpaceError
from tune.space.paths import Path, children, path_name, rebuilt, value_at
from tune.space.space import Space
from tune.space.tree import conditional_options, domains_in, holds_domain, is_branch
from tune.space.values import flatten, identity_of, merged

_PROBED_SEEDS = 16
_MOST_NAMED = 20


class Baseline(msgspec.Struct, frozen=True):
    """The config that the user would have used."""

    config: dict[str, Any]
    """With the space's constants, and what its functions derive."""
    own_values: dict[str, Any]
    """The part of it that the space does not fix. By this a resume knows whether it is the same."""


def checked_baseline(name: str, value: Any) -> dict[Any, Any]:
    """The option's own check, which needs no space."""
    if not isinstance(value, Mapping):
        raise refusal(name, "a dict with a value for each searched parameter, such as {'lr': 0.1}", value)
    if ranges := [path_name(path) for path, _ in domains_in(dict(value))]:
        raise ConfigError(
            f"{name} has a range for {first_few(ranges, _MOST_NAMED)}. "
            "Give the one value that you would have used; ranges belong in config."
        )
    return dict(value)


def baseline_in(
    tree: Mapping[str, Any], given: Mapping[str, Any], *, mutated: Iterable[str] = (), is_open: bool
) -> Baseline:
    """Raises ConfigError if a searched parameter has no value, or a name is unknown.

    Args:
        mutated: The parameters, as `a/b`, that a scheduler changes. The space may lack them.
        is_open: Whether there may be parameters that nobody has listed, so that no name is unknown.
    """
    tree = _with_parameters(dict(tree), mutated)
    filler = _Filler()
    pinned = filler.filled(tree, dict(given), ())
    left = [(path, isinstance(domain, Function)) for path, domain in domains_in(pinned)]
    missing = [path_name(path) for path, is_function in left if not is_function]
    if filler.unknown and not is_open:
        name, others = next(iter(filler.unknown.items()))
        hint = near_miss_hint(name, missing) or did_you_mean(name, others)
        raise ConfigError(f"baseline has {name!r}, which is not in the config.{hint}")
    if missing:
        raise _lacks(missing, filler.unknown)
    config = _computed(pinned, [path for path, _ in left], filler.unknown)
    return Baseline(config, _unfixed(pinned, tree))


def may_add_parameters(searcher: Any) -> bool:
    """Whether it can suggest names that are in no space: it is a user's own, or draws in a function."""
    searcher = getattr(searcher, "searcher", searcher)
    is_ours = type(searcher).__module__.startswith("tune.search.")
    return not is_ours or callable(getattr(searcher, "space", None))


def _with_parameters(tree: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    known = flatten(tree)
    for name in names:
        if not any(f"{name}/".startswith(f"{key}/") or key.startswith(f"{name}/") for key in known):
            tree = merged(tree, _at(name, uniform(0, 1)))  # Any range will do: it only asks for a value.
    return tree


def _at(name: Any, value: Any) -> dict[Any, Any]:
    """`a/b` as `{"a": {"b": value}}`."""
    if not isinstance(name, str) or "/" not in name:
        return {name: value}
    head, _, rest = name.partition("/")
    return {head: _at(rest, value)}


def _lacks(missing: list[str], unknown: Iterable[str], why: str = "") -> ConfigError:
    slips = (f" It has {name!r}.{hint}" for name in unknown if (hint := near_miss_hint(name, missing)))
    fix = " Give each searched parameter the value that you would have used. It may lie outside the range."
    return ConfigError(
        f"baseline has no value for {first_few([*map(repr, missing)], _MOST_NAMED)}{why}.{next(slips, fix)}"
    )


def _computed(pinned: dict[str, Any], functions: list[Path], unknown: Iterable[str]) -> dict[str, Any]:
    """A `sample_from` function may derive its value from the others, but not draw it."""
    space = Space(pinned)
    try:
        configs = [space.decode({}, seed) for seed in range(_PROBED_SEEDS if functions else 1)]
    except SpaceError as error:
        raise ConfigError(
            f"With the baseline's values, {error}\nGive {error.parameter!r} in baseline too."
        ) from error
    if drawn := [
        path_name(path)
        for path in functions
        if len({identity_of(value_at(config, path)) for config in configs}) > 1
    ]:
        raise _lacks(drawn, unknown, ", which sample_from draws at random")
    return configs[0]


def _unfixed(pinned: dict[str, Any], tree: Mapping[str, Any]) -> dict[str, Any]:
    """What was given, less what only repeats a constant."""
    values = {}
    for key, value in pinned.items():
        if is_branch(value) and value:
            if below := _unfixed(value, tree[key] if is_branch(tree.get(key)) else {}):
                values[key] = below
        elif not holds_domain(value) and not (key in tree and _is_same(tree[key], value)):
            values[key] = value
    return values


class _Filler(msgspec.Struct):
    """Puts given values in place of a space's parts. What has no value stays as it is."""

    unknown: dict[str, list[str]] = msgspec.field(default_factory=dict)
    """The given names that the space lacks, each with the names that it has there."""

    def filled(self, part: Any, value: Any, path: Path) -> Any:
        if isinstance(choice := as_domain(part), Choice) and isinstance(value, dict):
            option = _option_meant(choice, value, path)
            return value if option is None else self.filled(option, value, path)
        if isinstance(as_domain(part), Numeric) and _spells_a_number(value):
            raise ConfigError(
                f"baseline has the text {value!r} for {path_name(path)!r}, whose range holds numbers. "
                f"Give the number {float(value):.12g}."
            )
        if is_branch(part) and isinstance(value, dict):
            return self._filled_dict(part, value, path)
        if isinstance(part, list | tuple) and isinstance(value, dict) and holds_domain(part):
            by_index = {str(index): item for index, item in children(part)}
            items = self._filled_dict(by_index, {str(key): item for key, item in value.items()}, path)
            return rebuilt(part, [items[index] for index in by_index])
        return part if is_branch(part) and holds_domain(part) else value

    def _filled_dict(self, part: dict[Any, Any], given: dict[Any, Any], path: Path) -> Any:
        values = nested(given, part)
        added: dict[Any, Any] = {}
        for key in [key for key in values if key not in part]:
            self.unknown[path_name((*path, key))] = [path_name((*path, name)) for name in flatten(part)]
            added = merged(added, _at(key, values[key]))
        items = [
            self.filled(item, values[key], (*path, key)) if key in values else item
            for key, item in part.items()
        ]
        return {**rebuilt(part, items), **added} if added else rebuilt(part, items)


def _option_meant(choice: Choice, value: dict[Any, Any], path: Path) -> dict[Any, Any] | None:
    """The option with ranges that `value` fills in. None if it is a value in its own right."""
    if choice.index_of(value) is not None:
        return None
    shared = [
        (len(option.keys() & nested(value, option).keys()), option)
        for option in _dicts_with_ranges(choice)
        if not _contradicts(option, value)
    ]
    most = max((count for count, _ in shared), default=0)
    if not most:
        return None
    first, *others = sorted((option for count, option in shared if count == most), key=len)
    constants = [_constants(option) for option in (first, *others) if len(option) == len(first)]
    names = dict.fromkeys(name for each in constants for name in each)
    if unclear := [name for name in names if len({identity_of(each.get(name)) for each in constants}) > 1]:
        raise ConfigError(
            f"baseline's {path_name(path)!r} fits several options of its choice. "
            f"Say which, with a value for {path_name((*path, unclear[0]))!r}."
        )
    return first


def _dicts_with_ranges(choice: Choice) -> Iterator[dict[Any, Any]]:
    for _, option in conditional_options(choice):
        if isinstance(inner := as_domain(option), Choice):
            yield from _dicts_with_ranges(inner)
        elif is_branch(option):
            yield option


def _constants(option: dict[Any, Any]) -> dict[str, Any]:
    return {name: value for name, value in flatten(option).items() if not holds_domain(value)}


def _contradicts(option: dict[Any, Any], value: dict[Any, Any]) -> bool:
    given = flatten(value)
    return any(name in given and not _is_same(given[name], each) for name, each in _constants(option).items())


def _spells_a_number(value: Any) -> bool:
    """PyYAML reads 1e-3 as text. Other text, such as "sqrt", may be what a library takes by default."""
    try:
        return isinstance(value, str) and math.isfinite(float(value))
    except ValueError:
        return False


def _is_same(first: Any, second: Any) -> bool:
    return first is second or identity_of(first) == identity_of(second)
