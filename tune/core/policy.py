"""What schedulers and searchers have in common."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tune.core.errors import ConfigError
from tune.core.events import Event
from tune.core.ranking import Constraint, Objective, parse_mode
from tune.core.trial import Trial
from tune.space.space import Space

History = Iterable[tuple[Event, Trial | None]]
"""Events in order, each with its trial as it was just afterwards."""


def _no_histories(path: str) -> History:
    raise ConfigError(f"Cannot read the experiment at {path!r} outside a run.")


@dataclass(frozen=True, kw_only=True)
class RunContext:
    """What a scheduler or searcher is told about the run."""

    space: Space
    objectives: tuple[Objective, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    seed: int = 0
    num_samples: int | None = None
    """None when only a budget ends the run."""
    parallelism: int = 1
    limits: Mapping[str, float] = field(default_factory=dict)
    """The results' keys and values at which a trial is fully trained: `max_t` first, then the `stop` dict."""
    notify: Callable[[str], None] = warnings.warn
    """Tells the user something, once. It may be called from any thread."""
    load_history: Callable[[str], History] = _no_histories
    """The events of another experiment, by its folder."""


class Policy:
    """State changes only in `setup` and `observe`, so that replaying the journal restores it."""

    metric: str | None = None
    mode: str | None = None
    context: RunContext

    def __init__(self, metric: str | None = None, mode: str | None = None) -> None:
        self.metric = metric
        self.mode = None if mode is None else parse_mode(mode)

    def setup(self, context: RunContext) -> None:
        """Called at the start of every run, before any event. Create all state here."""
        self.context = context

    def observe(self, event: Event, trial: Trial | None) -> None:
        """Called with every event, past ones first on resume. `trial` is as the event left it."""

    def single_objective(self) -> Objective:
        """This policy's own `metric` and `mode`, else the run's."""
        name, objectives = type(self).__name__, self.context.objectives
        named = [objective for objective in objectives if self.metric in (None, objective.metric)]
        if len(named) > 1:
            raise ConfigError(f"{name} needs a single objective. Give it its own metric= and mode=.")
        metric = self.metric or (named[0].metric if named else None)
        mode = self.mode or (named[0].mode if named else None)
        if metric is None or mode is None:
            raise ConfigError(
                f"{name} compares trials, so it needs metric= and mode=. Pass them to tune.run()."
            )
        return Objective(metric, parse_mode(mode))

    def describe(self) -> dict[str, Any]:
        """The settings to journal and to compare on resume: constructor arguments kept as attributes."""
        return {"type": type(self).__name__, **settings_of(self)}


def settings_of(instance: object) -> dict[str, Any]:
    """The constructor's arguments that an object keeps as attributes of the same names."""
    names = list(inspect.signature(type(instance).__init__).parameters)[1:]
    return {name: getattr(instance, name) for name in names if hasattr(instance, name)}
