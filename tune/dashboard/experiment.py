"""An experiment's page: the report's panels, under what is happening and what can be done."""

from __future__ import annotations

import time
from dataclasses import dataclass

from tune.analysis.report.composing import Composer
from tune.analysis.report.following import Follower
from tune.analysis.report.panels import Panel
from tune.core.ranking import Objective
from tune.core.result import RETURNED_NUMBER
from tune.core.trial import Status
from tune.dashboard import activity, forms
from tune.dashboard.forms import Action, Field
from tune.views import outlook
from tune.views.experiment import ExperimentView

_REST = 10
"""After a study, so many times its length pass before the next. A server has other work."""


@dataclass(kw_only=True)
class ActivityPanel(Panel):
    """How far the run has come, and what waits for what."""

    template = "dashboard/activity.html"

    share_done: float | None
    sentences: list[str]
    held: list[tuple[int, str, str]]
    more_held: int


@dataclass(kw_only=True)
class ControlsPanel(Panel):
    """The metric that the page goes by, and the commands that may be sent."""

    template = "dashboard/controls.html"

    own: list[Objective]
    metrics: list[str]
    actions: list[Action]


class ExperimentPage:
    """All who watch one view share this. Its first run must have begun."""

    def __init__(self, view: ExperimentView) -> None:
        self.view = view
        self.follower = Follower(view)
        self.composer = Composer(self.follower)
        self._rests_until = 0.0
        self._studied_phase: object = None

    @property
    def numeric_metrics(self) -> list[str]:
        """By the time of their first report."""
        has_goal = bool(self.view.state.own_objectives)
        metrics = self.follower.metrics
        return [name for name in metrics if metrics[name] and not (has_goal and name == RETURNED_NUMBER)]

    @property
    def is_study_due(self) -> bool:
        """Whether the slow panels are out of date, and may be made now."""
        follower = self.follower
        has_rested = time.monotonic() >= self._rests_until or follower.phase != self._studied_phase
        return self.composer.studied != follower.round and has_rested

    def study(self) -> None:
        """Makes the slow panels."""
        started = time.thread_time()
        self.composer.study()
        self._studied_phase = self.follower.phase
        self._rests_until = time.monotonic() + _REST * (time.thread_time() - started)

    def panels(self, *, may_act: bool) -> dict[str, Panel]:
        """By name, in the page's order."""
        view = self.view
        state = view.state
        now = max(time.time(), state.latest_time)
        held, more_held = activity.held_trials(view, now)
        share = outlook.share_done(state, now)
        is_busy = view.is_live and bool(view.running or not state.is_open)
        cause = (state.counts[Status.ERROR] > 0, self.numeric_metrics, dict(state.steering.options))
        seconds = view.timeline.seconds + (now - state.latest_time) * is_busy
        summary = view.summary()
        return {
            "header": self.composer.header(summary, seconds),
            "activity": ActivityPanel(
                activity.progress_in_words(view, now),
                share_done=None if share is None or not view.is_live else round(share, 3),
                sentences=activity.activity_of(view, summary),
                held=held,
                more_held=more_held,
            ),
            "controls": self.follower.kept(f"controls {may_act}", cause, lambda: self._controls(may_act)),
            **self.composer.panels(),
        }

    def _controls(self, may_act: bool) -> ControlsPanel:
        state = self.view.state
        own = [goal.metric for goal in state.own_objectives]
        return ControlsPanel(
            "Controls",
            own=state.own_objectives,
            metrics=[*dict.fromkeys([*own, *self.numeric_metrics])],
            actions=[*self._for_trials(), *self._for_run()] if may_act else [],
        )

    def _for_trials(self) -> list[Action]:
        state = self.view.state
        actions = [
            forms.enqueue(state),
            Action(
                "add",
                "Add a result",
                "add",
                "Record a trial that was run elsewhere. The searcher learns from it.",
                [
                    *forms.metric_fields(state, self.numeric_metrics),
                    *forms.config_fields(state, None, is_required=True),
                ],
                "Add",
                takes_any_metric=True,
            ),
        ]
        if self.view.is_live:
            holder = Field("Who takes it", ["holder"], {"type": "text", "maxlength": 300}, "Optional.")
            text = "You get a config to try. The experiment waits until you tell its result or release it."
            actions.insert(0, Action("ask", "Ask", "ask", text, [holder], "Ask", is_primary=state.is_open))
        if state.counts[Status.ERROR]:
            text = "Run all failed trials again, each from its last checkpoint."
            actions.append(Action("retry", "Retry failed", "retry", text, submit="Retry"))
        return actions

    def _for_run(self) -> list[Action]:
        state = self.view.state
        limits = forms.limit_fields(state)
        actions = [Action("set", "Limits", "set", "An empty field means no limit.", limits, "Set")]
        can_reopen = self.view.run.is_open and self.view.summary().state in ("stopped", "failed")
        if state.steering.is_paused or can_reopen:
            actions.append(Action("resume", "Resume", "resume", is_primary=True))
        elif self.view.is_live:
            actions.append(Action("pause", "Pause", "pause"))
        if self.view.is_live:
            way = "from here" if state.is_open else "with tune resume, on its own machine"
            text = f"Stop the whole experiment? Its results and checkpoints are kept, and it can go on {way}."
            actions.append(Action("stop", "Stop", "stop", text, submit="Stop the experiment", ends=True))
        return actions
