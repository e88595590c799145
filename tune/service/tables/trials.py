"""Makes trials of a table's rows: their configs, their steps in order, and how each has ended."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from typing import Any

from tune.core.errors import ConfigError, did_you_mean
from tune.core.result import ITERATION
from tune.core.trial import FULLY_TRAINED, StopReason
from tune.service.adding import Ending, Found
from tune.service.tables.cells import Cells
from tune.service.tables.columns import Columns, Names
from tune.service.tables.table import Record, Table, mistake
from tune.space.errors import SpaceError
from tune.space.given import fitted
from tune.space.paths import path_name
from tune.space.tree import constants_in
from tune.space.values import identity_of
from tune.views.text import short

_WORDS: dict[Ending, tuple[str, ...]] = {
    "completed": ("terminated", "complete", "done", "finished", "ok", "success", "succeeded", *FULLY_TRAINED),
    "failed": ("error", "errored", "fail", "failed", "failure", "crashed"),
    "stopped": (
        *("running", "pending", "paused", "waiting", "queued", "scheduled", "interrupted", "abandoned"),
        *("stopped", "pruned", "killed", "cancelled", "canceled", "timed_out", "cut_short", "early_stopped"),
        *("stopped_on_request", *(set(StopReason) - FULLY_TRAINED - {StopReason.ERROR})),
    ),
}
_ENDINGS = {str(word): ending for ending, words in _WORDS.items() for word in words}
_NO_ERROR = ("", "none", "null", "nan", "no", "false", "n/a", "na", "-", "ok", "0")
_STEPS = (ITERATION, "step", "epoch", "iteration")


class TrialFinder:
    """`left_out` counts the trials that are of no use, by the reason."""

    def __init__(self, table: Table, columns: Columns, names: Names, cells: Cells) -> None:
        self._table = table
        self._columns = columns
        self._names = names
        self._cells = cells
        self._may_be_empty = {
            name
            for path, value in constants_in(names.space.tree)
            if isinstance(value, str | None) and not value and (name := path_name(path)) in names.searched
        } & columns.config.keys()
        steps = (name for word in _STEPS for name in columns.results if name.lower() == word)
        self._step = next(steps, None)
        self.left_out: Counter[str] = Counter()

    def trials(self) -> list[Found]:
        """Rows with the same id and config are the steps of one trial. Raises ConfigError."""
        groups: defaultdict[tuple[Any, str], list[tuple[Record, Found]]] = defaultdict(list)
        fresh = set()
        before = None
        for record in self._table.records:
            own_id = self._text(record, "trial_id") or record.place
            if self._text(record, "role").lower() == "confirmation":
                fresh.add(own_id)
                continue
            row = self._row(record)
            key = (own_id, identity_of(row.config))
            if self._step and before and before[0] == own_id and before != key:
                groups[before][-1][1].ending = "stopped"  # Its trial went on with another config.
            groups[key].append((record, row))
            before = key
        if "trial_id" not in self._columns.about:
            self._refuse_loose_steps([rows[0][1] for rows in groups.values()])
        trials = [self._joined(rows) for rows in groups.values()]
        useful = [trial for trial in trials if trial.results or trial.ending == "failed"]
        self.left_out += {"on fresh seeds": len(fresh), "without a result": len(trials) - len(useful)}
        return useful

    def _text(self, record: Record, name: str) -> str:
        cell = record.cells.get(self._columns.about[name]) if name in self._columns.about else None
        return "" if cell is None else str(cell).strip()

    def _row(self, record: Record) -> Found:
        config = self._values(record, self._columns.config)
        error = self._text(record, "error")
        has_error = error.lower() not in _NO_ERROR
        ending = "failed" if has_error else self._ending(record)
        result = self._values(record, self._columns.results)
        for name in self._names.scores:
            title = self._columns.results.get(name, name)
            value = result.get(name)
            if value is None and title in record.cells and "stop_reason" in self._columns.about:
                result[name] = math.nan  # Our JSON has null for it.
            elif not isinstance(value, int | float | None):
                if ending == "completed":
                    raise mistake(record, title, f"{short(value)!r} is not a number. {self._if_no_score()}")
                del result[name]  # Such as n/a.
        result = {name: value for name, value in result.items() if value is not None}
        return Found(record.place, self._with_nones(config), ending, error if has_error else None, [result])

    def _values(self, record: Record, titles: dict[str, str]) -> dict[str, Any]:
        return {
            name: self._cells.value(record, title) for name, title in titles.items() if title in record.cells
        }

    def _if_no_score(self) -> str:
        where = (
            f"its column {self._columns.about['status']!r}"
            if "status" in self._columns.about
            else "a column 'status'"
        )
        return f"Write nan if the trial diverged, or 'failed' or 'pending' in {where}, or remove the row."

    def _ending(self, record: Record) -> Ending:
        """The worse of what its status and its reason say."""
        endings = {"completed"}
        for name in ("status", "stop_reason"):
            text = self._text(record, name)
            word = "_".join(text.lower().removeprefix("trialstate.").replace("-", " ").split())
            if word and word not in _ENDINGS:
                problem = f"{short(text)!r} does not say how the trial ended. Write done, stopped or failed"
                raise mistake(
                    record, self._columns.about[name], f"{problem}, or leave the column out with --ignore."
                )
            endings.add(_ENDINGS.get(word, "completed"))
        return "failed" if "failed" in endings else "stopped" if "stopped" in endings else "completed"

    def _with_nones(self, config: dict[str, Any]) -> dict[str, Any]:
        """An empty cell is None where that is an option. Elsewhere, its parameter does not apply."""
        given = {name: value for name, value in config.items() if value is not None}
        empty = sorted(self._may_be_empty - given.keys())
        for names in [empty, *([name] for name in empty)] if empty else ():
            tried = given | dict.fromkeys(names)
            try:
                fitted(self._names.space.tree, tried, did_you_mean, outside_ranges=True)
            except SpaceError:
                continue
            given = tried
            if names == empty:
                break
        return given

    def _refuse_loose_steps(self, rows: list[Found]) -> None:
        first: dict[str, Found] = {}
        for row in rows if self._step else ():
            other = first.setdefault(identity_of(row.config), row)
            if self._step and other.results[0].get(self._step) != row.results[0].get(self._step):
                raise ConfigError(
                    f"{other.place} and {row.place} have the same config, and another {self._step}. "
                    "If they are steps of one trial, say so in a column 'trial_id'. If they are two trials, "
                    f"add --ignore {self._columns.results[self._step]!r}."
                )

    def _joined(self, rows: list[tuple[Record, Found]]) -> Found:
        """A step without the objectives adds its values to the nearest that has them."""
        step = self._step
        if step and all(isinstance(row.results[0].get(step), int | float) for _, row in rows):
            rows = sorted(rows, key=lambda each: each[1].results[0][step])
        results: list[dict[str, Any]] = []
        loose: dict[str, Any] = {}
        for _, row in rows:
            loose |= row.results[0]
            if loose and loose.keys() >= set(self._names.objectives):
                results.append(loose)
                loose = {}
        if results:
            results[-1] |= {name: value for name, value in loose.items() if name != step}
        record, last = rows[-1]
        if last.ending == "completed" and not results and self._names.objectives:
            name = next(name for name in self._names.objectives if name not in loose)
            raise mistake(record, self._columns.results[name], f"It has no value. {self._if_no_score()}")
        return Found(last.place, last.config, last.ending, last.error, results)
