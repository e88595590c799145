"""The live table in a terminal."""

from __future__ import annotations

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tune.core.trial import Status
from tune.views.overview import Overview

_STYLES = {Status.RUNNING: "cyan", Status.PAUSED: "yellow", Status.ERROR: "red", Status.PENDING: "dim"}
_LINES_AROUND_THE_ROWS = 9


class LiveTable:
    def __init__(self, overview: Overview) -> None:
        self._overview = overview
        self._console = Console(markup=False, emoji=False, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._live.start()

    def draw(self, now: float) -> None:
        self._live.update(self._picture(now), refresh=True)

    def print(self, text: str, *, is_notice: bool) -> None:
        self._console.print(Text(text, style="yellow" if is_notice else ""), soft_wrap=True)

    def close(self) -> None:
        self._live.stop()

    def _picture(self, now: float) -> RenderableType:
        overview, (width, height) = self._overview, self._console.size
        trials = overview.shown_trials(max(height - _LINES_AROUND_THE_ROWS, 1))
        header, *rows = overview.cells(trials, width)
        table = Table(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 1, 0, 0)
        )
        for title in header:
            table.add_column(Text(title), no_wrap=True)
        best = overview.best
        for trial, row in zip(trials, rows, strict=True):
            style = "bold green" if trial == best else _STYLES.get(trial.status, "")
            table.add_row(*map(Text, row), style=style)
        footer = Table.grid(padding=(0, 1))
        bar = ProgressBar(total=1, completed=overview.share_done(now) or 0, width=min(24, width // 5))
        footer.add_row(bar, Text(overview.progress_line(now), no_wrap=True))
        return Group(table, Text(), footer, Text(overview.best_line(), no_wrap=True, overflow="ellipsis"))
