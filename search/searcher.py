"""The base for searchers written with Ray Tune's methods."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any

from tune.core.errors import TuneError
from tune.core.events import Event, Reported, TrialCreated, TrialEnded
from tune.core.policy import RunContext
from tune.core.searcher import NoSuggestion, SearchAlgorithm, Suggestion
from tune.core.seeds import derive_seed
from tune.core.state import trial_id_for
from tune.core.trial import FULLY_TRAINED, Status, Trial
from tune.space.global_random import seeded_globals
from tune.space.space import Space
from tune.space.values import copy_containers, fingerprint, merged

__all__ = ["Searcher"]


class Searcher(SearchAlgorithm):
    """Subclass this and write `suggest`, and `on_trial_complete` if it learns.

    On resume a new instance is given the same calls again, in their first order. If it then suggests
    the same configs, as a seeded one does, it is where it was. If not, it hears of finished trials through
    `add_evaluated_point`, or the run says that it starts without them.
    """

    FINISHED = "FINISHED"

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        """A config, or part of one; None for nothing now; `Searcher.FINISHED` for nothing ever again."""
        raise NotImplementedError(f"{type(self).__name__} must define suggest(trial_id).")

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        """Called with each result."""

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """Called when a trial ends. A failed one, or one whose metric is NaN, has `error` and no result."""

    def set_search_properties(self, metric: str | None, mode: str | None, config: dict[str, Any]) -> bool:
        """Called at the start with the run's metric, mode and search space."""
        return True

    def add_evaluated_point(
        self, parameters: dict[str, Any], value: float, error: bool = False, pruned: bool = False
    ) -> None:
        """Learn from a trial that this instance did not suggest."""
        self.context.notify(
            f"{type(self).__name__} cannot be restored, and goes on without some earlier trials: asked "
            "again, it did not suggest their configs. Seed it, or give it "
            "add_evaluated_point(parameters, value, **kwargs)."
        )

    def setup(self, context: RunContext) -> None:
        super().setup(context)
        # Searchers written for Ray Tune set and read these with an underscore.
        self.metric, self.mode = (
            self.metric or vars(self).get("_metric"),
            self.mode or vars(self).get("_mode"),
        )
        if len(context.objectives) == 1:
            self.metric = self.metric or context.objectives[0].metric
            self.mode = self.mode or context.objectives[0].mode
        vars(self).update(_metric=self.metric, _mode=self.mode)
        self.__own: set[str] = set()
        self.__undelivered: deque[tuple[Event, Trial]] = deque()
        self.__delivered = 0
        self.__resuming = True
        self.set_search_properties(self.metric, self.mode, copy_containers(context.space.tree))

    def observe(self, event: Event, trial: Trial | None) -> None:
        if trial is None or trial.role != "search":
            return
        if isinstance(event, TrialCreated) and self.__resuming:
            self.__suggest_again(event, trial)
        elif isinstance(event, Reported | TrialEnded):
            self.__undelivered.append((event, trial))
            if not self.__resuming:
                self.__deliver()

    def caught_up(self) -> None:
        self.__resuming = False
        self.__deliver()

    def propose(self, number: int) -> Suggestion | NoSuggestion:
        seed = derive_seed(self.context.seed, "suggest", number)
        with seeded_globals(seed):
            answer = self.suggest(trial_id_for(number))
        if answer is None:
            return NoSuggestion.NOT_NOW
        if answer == self.FINISHED:
            return NoSuggestion.EXHAUSTED
        if not isinstance(answer, Mapping):
            raise TuneError(
                f"{type(self).__name__}.suggest returned {answer!r}, not a dict, None or FINISHED."
            )
        self.__own.add(trial_id_for(number))
        config = Space(merged(self.context.space.tree, answer)).decode({}, seed)
        note = {"by": type(self).__name__, "heard": self.__delivered, "suggested": fingerprint(dict(answer))}
        return Suggestion(config, note)

    def __suggest_again(self, event: TrialCreated, trial: Trial) -> None:
        note = event.search_note
        if note.get("by") != type(self).__name__:
            return
        self.__deliver(until=note["heard"])
        again = self.propose(trial.number)
        if isinstance(again, Suggestion) and again.note["suggested"] != note["suggested"]:
            self.__own.discard(trial.trial_id)
            self.on_trial_complete(trial.trial_id, None, error=True)

    def __deliver(self, until: int | None = None) -> None:
        while self.__undelivered and (until is None or self.__delivered < until):
            event, trial = self.__undelivered.popleft()
            self.__delivered += 1
            if isinstance(event, TrialEnded):
                self.__complete(trial)
            elif trial.trial_id in self.__own:
                self.on_trial_result(trial.trial_id, trial.last_result)

    def __complete(self, trial: Trial) -> None:
        result = trial.progress.scored
        value = result.get(self.metric) if isinstance(self.metric, str) else 0.0
        failed = trial.status is Status.ERROR or value is None or value != value
        if trial.trial_id in self.__own:
            self.__own.discard(trial.trial_id)
            self.on_trial_complete(trial.trial_id, None if failed else result, error=failed)
        elif not failed:
            self.add_evaluated_point(trial.config, value, pruned=trial.stop_reason not in FULLY_TRAINED)
