"""An experiment's trials as rows that can be filtered and sorted."""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeGuard, get_args

from tune.core.errors import ConfigError, did_you_mean
from tune.core.result import ITERATION, RETURNED_NUMBER, reported_values
from tune.core.state import ExperimentState
from tune.core.trial import Role, Status, StopReason, Trial
from tune.space.tree import domains_in, path_name
from tune.space.values import flatten, label
from tune.views.overview import status_word

_TESTS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_FILTER = re.compile(rf"\s*([^<>=!]*[^<>=!\s])\s*({'|'.join(_TESTS)})\s*([^<>=].*?)\s*")
_STATUS_WORDS = {
    *("done", "stopped", "timed out", "failed", "cut short", "interrupted"),
    *(status.lower() for status in Status),
    *map(str, StopReason),
}
_ABOUT = ("trial", "trial_id", "status", "stop_reason", "role", "step", ITERATION, "time_total_s")
_MOST_METRICS = 3


def latest_values(trial: Trial) -> dict[str, Any]:
    """Its last result, with the metric even if that came earlier."""
    values = {**trial.progress.scored, **trial.last_result}
    values.pop("config", None)
    return values


def status_of(trial: Trial, is_live: bool) -> Status:
    """What was running when its driver died waits to be resumed."""
    return Status.PENDING if trial.status is Status.RUNNING and not is_live else trial.status


def state_of(trial: Trial, is_live: bool) -> dict[str, Any]:
    """The fields that begin each trial's record in JSON and CSV."""
    return {
        "trial_id": trial.trial_id,
        "status": str(status_of(trial, is_live)),
        "stop_reason": trial.stop_reason and str(trial.stop_reason),
        "role": trial.role,
    }


class Row:
    """Its values are gathered only if it is shown, filtered or sorted."""

    __slots__ = ("_is_live", "_values", "trial")

    def __init__(self, trial: Trial, is_live: bool) -> None:
        self.trial, self._is_live = trial, is_live
        self._values: dict[str, Any] | None = None

    @property
    def values(self) -> dict[str, Any]:
        if self._values is None:
            trial = self.trial
            was_cut = status_of(trial, self._is_live) is not trial.status
            self._values = {
                **_flat(latest_values(trial)),
                **flatten(trial.config, "config/"),
                "trial": trial.name,
                "trial_id": trial.trial_id,
                "status": "interrupted" if was_cut else status_word(trial),
                "stop_reason": trial.stop_reason and str(trial.stop_reason),
                "role": trial.role,
            }
        return self._values


def _flat(result: dict[str, Any]) -> dict[str, Any]:
    return flatten(result) if dict in map(type, result.values()) else result


class Listing:
    def __init__(self, state: ExperimentState, is_live: bool) -> None:
        self._state, self._is_live = state, is_live
        self.rows = [Row(trial, is_live) for trial in state.trials]
        run = state.run
        self._searched = (
            [*(path_name(path) for path, _ in domains_in(run.space)), *run.mutated] if run else []
        )

    @cached_property
    def _keys(self) -> dict[str, None]:
        return dict.fromkeys(
            [
                *_ABOUT,
                *(objective.metric for objective in self._state.objectives),
                *_keys_of(self.rows),
                *(f"config/{name}" for name in self._searched if not self.rows),
            ]
        )

    def column(self, word: str) -> str:
        """A result's name wins over a parameter's, which is always there as `config/name`."""
        for name in (word, word.replace(".", "/")):
            for key in (name, f"config/{name}"):
                if key in self._keys and (key != "step" or any(key in row.values for row in self.rows)):
                    return key
        if word == "step":
            return ITERATION
        if self._is_live and not any(row.trial.last_result for row in self.rows):
            return word  # Its results are still to come.
        names = [key.removeprefix("config/") for key in self._keys]
        raise ConfigError(f"The trials have no column {word!r}.{did_you_mean(word, names)}")

    def usual_columns(self, shown: list[Row]) -> list[str]:
        """The most telling first."""
        goals = [objective.metric for objective in self._state.objectives]
        parameters = [
            key
            for key in (_keys_of(shown) or self._keys)
            if any(
                f"{key}/".startswith(f"config/{name}/") or f"config/{name}".startswith(f"{key}/")
                for name in self._searched
            )
        ]
        results = (reported_values(row.trial.last_result) for row in self.rows[:100])
        others = dict.fromkeys(
            key
            for result in results
            for key, value in result.items()
            if _is_number(value) and key not in goals and not (goals and key == RETURNED_NUMBER)
        )
        roles = ["role"] if any(row.trial.role != "search" for row in self.rows) else []
        return [*roles, ITERATION, *goals, *parameters, *list(others)[:_MOST_METRICS]]

    def chosen(self, filters: Iterable[str], sort: str | None, reverse: bool, best: str | None) -> list[Row]:
        """Sorted by the experiment's metric, the trial `best` leads, whatever early or failed ones show."""
        tests = [self._test(text) for text in filters]
        rows = [row for row in self.rows if all(test(row) for test in tests)]
        if sort is None:
            return rows[::-1] if reverse else rows
        key = self.column(sort)
        is_maximised = any(goal.metric == key and goal.mode == "max" for goal in self._state.objectives)
        known: list[Row] = []
        unknown: list[Row] = []
        for row in rows:
            value = row.values.get(key)
            (unknown if value is None or (_is_number(value) and not abs(value) < math.inf) else known).append(
                row
            )
        known.sort(key=lambda row: _in_order(row.values[key]), reverse=reverse != is_maximised)
        if [key] == [goal.metric for goal in self._state.objectives]:
            known.sort(key=lambda row: row.trial.trial_id != best, reverse=reverse)
        return known + unknown

    def _test(self, text: str) -> Callable[[Row], bool]:
        if (found := _FILTER.fullmatch(text)) is None:
            raise ConfigError(
                f"The filter {text!r} must be a column, one of = != < <= > >=, and a value, such as "
                "status=running or 'lr<0.01'. Quote it, or the shell takes < and > for itself."
            )
        from tune.specfile.scalars import unquoted_value  # It loads the YAML library.

        key, test, wanted = self.column(found[1]), _TESTS[found[2]], unquoted_value(found[3])
        is_order = test not in (operator.eq, operator.ne)
        if is_order and not _is_number(wanted):
            raise ConfigError(
                f"In the filter {text!r}, {found[2]} compares numbers, and {found[3]!r} is none."
            )
        if is_order:
            return lambda row: _is_number(value := row.values.get(key)) and test(value, wanted)
        if key == "status":
            if (word := found[3].lower()) not in _STATUS_WORDS:
                raise ConfigError(f"There is no status {found[3]!r}.{did_you_mean(word, _STATUS_WORDS)}")
            return lambda row: test(word in self._status_words(row), True)
        if key == "role" and found[3] not in get_args(Role):
            raise ConfigError(f"There is no role {found[3]!r}.{did_you_mean(found[3], get_args(Role))}")
        return lambda row: test(_equals(row.values.get(key), wanted, found[3]), True)

    def _status_words(self, row: Row) -> Sequence[Any]:
        return row.values["status"], row.values["stop_reason"], status_of(row.trial, self._is_live).lower()


def _keys_of(rows: list[Row]) -> list[str]:
    merged: dict[str, Any] = {}
    for row in rows:
        merged.update(row.values)
    return list(merged)


def _is_number(value: Any) -> TypeGuard[float]:
    return isinstance(value, int | float)


def _in_order(value: Any) -> tuple[bool, Any]:
    return (False, value) if _is_number(value) else (True, label(value))


def _equals(value: Any, wanted: Any, spelling: str) -> bool:
    return bool(value == wanted if value is None or _is_number(value) else label(value) == spelling)
