"""Chooses the panels that an experiment calls for, and makes each anew only when it has cause to.

No panel grows with the trials, since the page draws those from their rows.
"""

from __future__ import annotations

import traceback
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from tune.analysis.advice import advice_on
from tune.analysis.importance import importance_of, ranked_configs
from tune.analysis.report import answer, listings, parameters, population, progress
from tune.analysis.report.following import SMALL, Follower
from tune.analysis.report.panels import HeaderPanel, Panel, TrialsPanel
from tune.analysis.report.rows import FATES, MOST_COLUMNS, MOST_OBJECTIVES
from tune.core.errors import ConfigError
from tune.core.ranking import Objective
from tune.storage.files import StorageError
from tune.views.rows import Summary
from tune.views.text import LONGEST_VALUE, counted, duration, short


def _or_excuse(name: str, make: Callable[[], Panel | None]) -> Panel | None:
    """A fault in one panel must not cost the person the whole page, and the means to steer with it."""
    try:
        return make()
    except (StorageError, OSError):
        raise
    except Exception as error:
        warnings.warn(f"A panel could not be made:\n{traceback.format_exc()}", RuntimeWarning, stacklevel=1)
        text = f"This is a fault in tune, and the results are unharmed: {short(repr(error), LONGEST_VALUE)}"
        return Panel(f"The panel “{name.rstrip('0123456789')}” could not be made", text)


class Composer:
    """Its panels are as new as the follower's last `catch_up`."""

    def __init__(self, follower: Follower) -> None:
        self._follower = follower
        self.view = follower.view
        self.studied = 0
        """The round of the last study."""
        self._advice: list[str] = []
        self._studies: dict[str, Panel | None] = {}

    def _panel(self, name: str, cause: Any, make: Callable[[], Panel | None]) -> Panel | None:
        panel: Panel | None = self._follower.kept(name, cause, partial(_or_excuse, name, make))
        return panel

    def study(self) -> None:
        """The slow part: advice, importance, effects, and the lineage of a population."""
        self._advice = []
        self._studies = {}
        self._studies["analysis"] = _or_excuse("analysis", self._study)
        self.studied = self._follower.round

    def _study(self) -> None:
        view = self.view
        self._advice = advice_on(view) if view.best else []
        if view.timeline.clones and view.state.objectives:
            self._studies["family"] = population.family_tree(view, view.state.objectives[0])
        if view.run.mutated and view.best is not None:
            self._studies["schedule"] = population.winners_schedule(
                view.schedule(view.best), view.run.mutated
            )
        for place, objective in self._scored():
            if not view.run.mutated:
                self._study_parameters(place, objective)

    def _study_parameters(self, place: int, objective: Objective) -> None:
        try:
            configs = ranked_configs(self.view, objective)
        except ConfigError:  # All that reported have failed since, which the page says elsewhere.
            return
        if configs.axes:
            found = importance_of(self.view, objective, configs)
            suffix = "" if len(self.view.state.objectives) == 1 else f": {short(objective.metric)}"
            self._studies[f"importance{place}"] = parameters.importance_panel(configs, found, suffix)
            self._studies[f"effects{place}"] = parameters.effects_panel(
                configs, found, objective, place, suffix
            )

    def _scored(self) -> list[tuple[int, Objective]]:
        curves = self.view.timeline.curves
        return [
            (place, objective)
            for place, objective in enumerate(self.view.state.objectives[:MOST_OBJECTIVES])
            if any(curve.values for curve in curves[objective.metric].values())
        ]

    def header(self, summary: Summary, seconds: float) -> HeaderPanel:
        """`seconds` is how long the experiment has run."""
        view = self.view
        counts = self._follower.counts
        is_late = view.state.ended is not None and view.state.ended.reason == "time_budget"
        return HeaderPanel(
            view.reader.folder.name,
            f"{counted(len(view.state.trials), 'trial')} in {duration(seconds)}" + ", out of time" * is_late,
            state=summary.state,
            fates=[(key, f"{counts[key]:,} {words}") for key, words in FATES.items() if counts[key]],
            data={"clock": round(seconds, 3)},
        )

    def panels(self) -> dict[str, Panel]:
        """By name, in the page's order, without the header."""
        view = self.view
        state = view.state
        lead = (view.winner, self._follower.upsets)
        timed = (lead, view.timeline.busy_s > 0 and progress.clock(view.timeline.seconds))
        panels = {
            "notices": self._panel(
                "notices", len(state.notices), partial(listings.notices_panel, state.notices)
            ),
            "answer": self._panel("answer", (lead, self._advice), self._answer),
            "baseline": self._panel("baseline", lead, self._baseline),
        }
        scored = self._scored()
        recent = min(self._follower.failures, SMALL)  # Further ones wait for the next round.
        failures = self._panel("failures", recent, partial(listings.failures_panel, state.trials))
        if not scored:  # Then they are the news.
            panels["failures"] = failures
        for place, goal in scored:
            for name, make in (("best", progress.best_over_time), ("curves", progress.learning_curves)):
                panels[f"{name}{place}"] = self._panel(f"{name}{place}", timed, partial(make, view, goal))
            panels[f"importance{place}"] = self._studies.get(f"importance{place}", self._awaited())
        return {
            name: panel
            for name, panel in {
                **panels,
                **{name: self._studies.get(name) for name in ("analysis", "family", "schedule")},
                "parallel": self._panel("parallel", lead, partial(parameters.parallel_panel, view)),
                "trials": self._table() if state.trials else None,
                "failures": failures,
                **{f"effects{place}": self._studies.get(f"effects{place}") for place, _ in scored},
                "workers": progress.workers_panel(view),
                "settings": self._panel("settings", None, partial(listings.settings_panel, view.run)),
            }.items()
            if panel is not None
        }

    def _awaited(self) -> Panel | None:
        """Holds the place of importance, so that the plots beside it do not jump."""
        if self.studied or self.view.run.mutated:
            return None
        return Panel("What mattered", "This is being worked out.", is_wide=False)

    def _answer(self) -> Panel:
        front = {row[0].trials[0].config_id: [each.loss for each in row] for row in self.view.front}
        self._follower.front = front
        return answer.answer_panel(self.view, self._advice)

    def _baseline(self) -> Panel | None:
        found = self.view.comparison
        return None if found is None else answer.baseline_panel(self.view, found)

    def _table(self) -> Panel:
        objectives = [short(goal.metric, LONGEST_VALUE) for goal in self.view.state.objectives]
        caption = "Click a heading to sort. Tick trials to pick them out in the plots."
        if max(len(self._follower.metrics), len(self.view.state.trials[0].config)) > MOST_COLUMNS:
            caption += f" Each trial shows its first {MOST_COLUMNS} parameters and results."
        return TrialsPanel("Trials", caption, data={"objectives": objectives, "fates": FATES})
