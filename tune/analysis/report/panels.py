"""What each panel of the report shows, as plain data. Its template holds the markup, and escapes all text."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

Figure = dict[str, Any]
"""Data and layout for plotly.js."""


@dataclass
class Panel:
    """Words and plots. A panel that shows more is a subclass, with its own template."""

    template = "panels/panel.html"

    title: str
    caption: str
    figures: list[Figure] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    is_wide: bool = True


@dataclass
class ShownConfig:
    """A trial's searched parameters by name, and how many more did not fit."""

    trial: str
    values: list[tuple[str, str]]
    left_out: int


@dataclass
class WinnerPanel(Panel):
    """The best trial or the verdict, or why there is neither."""

    template = "panels/winner.html"

    config: ShownConfig | None = None


@dataclass(kw_only=True)
class TrialsPanel(Panel):
    """A table that can be sorted and filtered, so its numbers stay numbers."""

    template = "panels/trials.html"

    titles: list[str]
    rows: list[list[float | str | None]]


@dataclass(kw_only=True)
class FrontPanel(Panel):
    """The Pareto front, with a short table that is written out."""

    template = "panels/front.html"

    titles: list[str]
    rows: list[list[str]]


@dataclass
class Cause:
    """Trials that failed alike. The config and the traceback are the first one's."""

    trials: int
    headline: str
    in_common: str
    names: str
    config: str
    traceback: str


@dataclass(kw_only=True)
class FailuresPanel(Panel):
    """The commonest causes first."""

    template = "panels/failures.html"

    causes: list[Cause]


@dataclass(kw_only=True)
class SettingsPanel(Panel):
    """Names and values, in groups by their titles."""

    template = "panels/settings.html"

    groups: dict[str, list[tuple[str, str]]]
