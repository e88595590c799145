"""What one dashboard has been sent, so that it is sent only what has changed."""

from __future__ import annotations

from collections import deque

import msgspec

from tune.analysis.report.panels import Panel, Part
from tune.server.readings import Cursor, Reading
from tune.views.experiment import ExperimentView
from tune.views.text import thinned

_MOST_ROWS = 50_000
_LEADERS = 100
_SAMPLE = 600
_FIRST_BYTES = 400_000
_LATER_BYTES = 1_000_000
_MOST_CHANGES = 1000


class Update(msgspec.Struct, omit_defaults=True):
    """What has changed in a view of the dashboard. Its markup and its data may change between releases."""

    parts: dict[str, Part] = {}
    """The panels that are new or have changed, by name."""
    order: list[str] | None = None
    """The names of all panels, if they have changed."""
    rows: list[msgspec.Raw] = []
    """The trials that have changed, or that have not been sent yet."""
    reset: bool = False
    """Whether the rows sent before are void."""
    total: int = 0
    """How many trials there are."""
    more: bool = False
    """Whether more rows follow at once."""


class PanelFeed:
    """For a view that has only panels."""

    def __init__(self) -> None:
        self._sent: dict[str, Part] = {}

    def update(self, panels: dict[str, Panel]) -> Update:
        """It has neither parts nor an order if nothing has changed."""
        before = self._sent
        self._sent = {name: panel.part for name, panel in panels.items()}
        changed = {name: part for name, part in self._sent.items() if part != before.get(name)}
        return Update(changed, None if [*before] == [*self._sent] else [*self._sent])


class ExperimentFeed:
    """For an experiment's view. It begins with enough rows for every plot, and the others follow."""

    def __init__(self, since: str, *, may_act: bool) -> None:
        self._cursor, _, self._run = since.partition("@")
        self._may_act = may_act
        self._panels = PanelFeed()
        self._unsent: deque[str] = deque()
        self._has_begun = False
        self.is_behind = False
        """Whether the next update should follow at once."""

    @property
    def since(self) -> str:
        """By which another feed would go on from here."""
        return "0" if self._unsent else f"{self._cursor}@{self._run}"

    def update(self, reading: Reading) -> Update:
        """The slow panels wait until the rows are through."""
        page = reading.page
        view = reading.view
        run = f"{view.run.time:.6f}"  # Another run may have other columns.
        start = Cursor.of(reading.folder, self._cursor) if run == self._run else None
        if start is None:
            self._unsent = deque(_by_use(view))
        changed, cursor = reading.changed(start or reading.end, _MOST_CHANGES)
        self._cursor = cursor.text(reading.folder)
        self._run = run
        if self._has_begun and not self._unsent and cursor == reading.end and page.is_study_due:
            page.study()
        self._has_begun = True
        update = self._panels.update(page.panels(may_act=self._may_act))

        def row(trial_id: str) -> msgspec.Raw:
            return msgspec.Raw(msgspec.json.encode(page.follower.rows.of(view.state[trial_id])))

        update.rows = [*map(row, _with_replicates(view, changed))]
        room = _FIRST_BYTES if start is None else _LATER_BYTES
        while self._unsent and room > 0:
            update.rows.append(row(self._unsent.popleft()))
            room -= len(update.rows[-1])
        update.reset = start is None
        update.total = len(view.state.trials)
        update.more = bool(self._unsent)
        self.is_behind = update.more or cursor != reading.end or not page.composer.studied
        return update


def _by_use(view: ExperimentView) -> list[str]:
    ranked = [trial.trial_id for trial in view.best_first()]
    spread = [trial.trial_id for trial in thinned(view.state.trials, _SAMPLE)]
    return [*dict.fromkeys([*ranked[:_LEADERS], *view.running, *spread, *ranked])][:_MOST_ROWS]


def _with_replicates(view: ExperimentView, trial_ids: list[str]) -> list[str]:
    """A row has its config's mean and rank, which change with any of its seeds."""
    if not view.state.objectives:
        return trial_ids
    trials = (view.state[name] for name in trial_ids)
    configs = dict.fromkeys(trial.config_id for trial in trials if trial.role == "search")
    replicates = (trial.trial_id for each in configs for trial in view.board.replicates_of(each))
    return [*dict.fromkeys([*trial_ids, *replicates])]
