"""Adds a table's trials to an experiment: all that it does not have yet, or none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from tune.core.answers import MistakeError, RefusedError
from tune.core.errors import ConfigError, TuneError
from tune.core.state import ExperimentState
from tune.service.adding import Found, add_trials, not_yet_in
from tune.service.links import Link
from tune.service.tables.cells import Cells
from tune.service.tables.columns import Columns, Names, columns_of, loose
from tune.service.tables.files import read_table
from tune.service.tables.numbers import Mark
from tune.service.tables.trials import TrialFinder


@dataclass(frozen=True)
class Settings:
    """What a user can say about a table.

    Args:
        renamed: By title, the names to take columns under.
        ignored: The titles of the columns to leave out.
        decimal: The decimal mark, for numbers that could be read in two ways.
    """

    renamed: Mapping[str, str] = field(default_factory=dict)
    ignored: Collection[str] = ()
    decimal: Mark | None = None


@dataclass(frozen=True)
class Contents:
    """What a table was found to hold."""

    trials: list[Found]
    columns: Columns
    left_out: Counter[str]
    """How many trials are of no use, by the reason."""
    remarks: list[str]
    """On how its numbers were read."""


@dataclass(frozen=True)
class Imported:
    """What has come of it."""

    contents: Contents
    added: list[Found]
    """In a dry run, those that would be."""
    trial_ids: list[str]


def read_contents(
    path: str, state: ExperimentState, settings: Settings, notify: Callable[[str], None]
) -> Contents:
    """Raises ConfigError."""
    names = Names(state)
    renamed = {loose(title): name for title, name in settings.renamed.items()}

    def score(titles: list[str]) -> int:
        return names.score([renamed.get(loose(title), title) for title in titles])

    table = read_table(path, score, notify)
    if not table.records and (table.is_typed or score(table.titles)):
        raise ConfigError("It has no rows.")
    columns = columns_of(table, names, settings.renamed, settings.ignored)
    cells = Cells(table, columns, names, settings.decimal)
    finder = TrialFinder(table, columns, names, cells)
    remarks = ["Its numbers have decimal commas."] * cells.has_decimal_commas
    remarks += [
        f"In {title!r}, percentages are read as fractions: 50% is 0.5." for title in cells.percentages
    ]
    return Contents(finder.trials(), columns, finder.left_out, remarks)


def import_table(
    link: Link,
    path: str,
    settings: Settings,
    notify: Callable[[str], None],
    *,
    outside_ranges: bool = False,
    dry_run: bool = False,
) -> Imported:
    """Raises TuneError, and then nothing has been added."""
    view = link.analysis().view
    state = view.state
    if state.run is None:
        raise TuneError(f"{link.name} has not begun: its journal has no run.")
    try:
        contents = read_contents(path, state, settings, notify)
        new = not_yet_in(view, contents.trials)
        if not new:
            return Imported(contents, [], [])
        trial_ids = add_trials(link, new, contents.trials, outside_ranges=outside_ranges, dry_run=dry_run)
    except ConfigError as error:
        place = "" if str(error).startswith(f"{path}:") else f"{path}: "
        # The experiment's refusal of a row says so itself.
        outcome = "" if isinstance(error, RefusedError) else " Nothing was imported."
        raise MistakeError(f"{place}{error}{outcome}", "invalid") from None
    is_repeat = bool(trial_ids) and trial_ids[0] in state
    return Imported(contents, [], []) if is_repeat else Imported(contents, new, trial_ids)
