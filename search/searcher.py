"""The base for searchers written with Ray Tune's methods."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping
from typing import Any

from tune.core.errors import TuneError
from tune.core.events import Event, Reported, RunStarted, TrialCreated, TrialEnded, TrialReopened
from tune.core.policy import RunContext, listed, unlisted
from tune.core.result import editable, lookup
from tune.core.searcher import NoSuggestion, SearchAlgorithm, Suggestion
from tune.core.seeds import derive_seed
from tune.core.state import trial_id_for
from tune.core.trial import FULLY_TRAINED, TAKEN_UP, Status, Trial
from tune.space.global_random import seeded_globals
from tune.space.space import Space
from tune.space.values import copy_containers, flatten, identity_of, merged


class Searcher(SearchAlgorithm):
    """The base of a searcher with Ray Tune's methods. Write `suggest`, and `on_trial_complete` to learn.

    On resume a new instance is given the same calls again, in their first order. If it then suggests
    the same configs, as a seeded one does, it is where it was. If not, it hears of finished trials through
    `add_evaluated_point`, or the run says that it starts without them.

    Args:
        metric: The result to optimize, or a list of them, if not the run's.
        mode: "min" or "max", or one for each metric, if not the run's.

    Example:
        class Halving(Searcher):
            lr = 1.0

            def suggest(self, trial_id):
                self.lr /= 2
                return {"lr": self.lr}
    """

    FINISHED = "FINISHED"
    _several_objectives = True

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        """A config, or part of one; None for nothing now; `Searcher.FINISHED` for nothing ever again."""
        raise NotImplementedError(f"{type(self).__name__} must define suggest(trial_id).")

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        """Called with each result."""

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """Called when a trial ends. One that failed or diverged has `error` and no result.

        With `seeds_per_config` it is called once for a config, and the metric is the mean over its seeds.
        If one of them failed, so has the config.
        """

    def set_search_properties(self, metric: Any, mode: Any, config: dict[str, Any]) -> bool:
        """Called at the start with the run's metric, mode and space. Several objectives come as lists."""
        return True

    def add_evaluated_point(
        self, parameters: dict[str, Any], value: Any, error: bool = False, pruned: bool = False
    ) -> None:
        """Learn from a trial that this instance did not suggest, such as a baseline within the ranges.

        `value` is its metric, or a list of them.
        """
        self.context.notify(
            f"{type(self).__name__} cannot be restored, and goes on without some earlier trials: asked "
            "again, it did not suggest their configs. Seed it, or give it "
            "add_evaluated_point(parameters, value, **kwargs)."
        )

    def setup(self, context: RunContext) -> None:
        super().setup(context)
        # Searchers written for Ray Tune set and read these with an underscore.
        of_run = {objective.metric: objective.mode for objective in context.objectives}
        self.metric = self.metric or vars(self).get("_metric") or unlisted(list(of_run))
        only_mode = context.objectives[0].mode if len(of_run) == 1 else None
        modes = [of_run.get(metric, only_mode) for metric in listed(self.metric)]
        self.mode = self.mode or vars(self).get("_mode") or (None if None in modes else unlisted(modes))
        vars(self).update(_metric=self.metric, _mode=self.mode)
        self.__own: dict[str, str] = {}
        """By trial id, the id that `suggest` was given. A trial that was enqueued meanwhile may have that."""
        self.__suggested_as: str | None = None
        self.__undelivered: deque[tuple[Event, Trial]] = deque()
        self.__delivered = 0
        self.__resuming = True
        self.__seeds_per_config = 1
        self.__ended: dict[int, dict[int, Trial]] = {}
        """By config and seed. They stay, since a retry of one seed completes its config again."""
        self.__completed: set[str] = set()
        self.set_search_properties(self.metric, self.mode, copy_containers(context.space.tree))

    def observe(self, event: Event, trial: Trial | None) -> None:
        if isinstance(event, RunStarted):
            self.__seeds_per_config = event.settings.get("seeds_per_config", 1)
        if trial is None or trial.role != "search":
            return
        if isinstance(event, TrialCreated) and self.__resuming:
            self.__suggest_again(event, trial)
        elif isinstance(event, TrialCreated):
            self.__take_as_own(event)
        elif isinstance(event, Reported | TrialEnded | TrialReopened):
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
        self.__suggested_as = trial_id_for(number)
        config = Space(merged(self.context.space.tree, answer)).decode({}, seed)
        note = {"by": type(self).__name__, "heard": self.__delivered, "suggested": identity_of(dict(answer))}
        return Suggestion(config, note | {"number": number})

    def __take_as_own(self, event: TrialCreated) -> None:
        if self.__suggested_as is not None and event.is_suggested and not event.replicate:
            self.__own[event.trial_id] = self.__suggested_as
            self.__suggested_as = None

    def __suggest_again(self, event: TrialCreated, trial: Trial) -> None:
        note = event.search_note
        if note.get("by") != type(self).__name__:
            return
        self.__deliver(until=note["heard"])
        again = self.propose(note.get("number", trial.number))
        self.__take_as_own(event)
        if isinstance(again, Suggestion) and again.note["suggested"] != note["suggested"]:
            self.on_trial_complete(self.__own.pop(trial.trial_id), None, error=True)

    def __deliver(self, until: int | None = None) -> None:
        while self.__undelivered and (until is None or self.__delivered < until):
            event, trial = self.__undelivered.popleft()
            if isinstance(event, TrialReopened):
                self.__ended.get(trial.config_id, {}).pop(trial.replicate, None)
                continue
            self.__delivered += 1
            if isinstance(event, TrialEnded):
                self.__complete(trial)
            elif trial.trial_id in self.__own:
                self.on_trial_result(self.__own[trial.trial_id], _with_flat_keys(trial.last_result))

    def __complete(self, trial: Trial) -> None:
        is_added = trial.origin == "added"  # That gets no further seeds.
        ended = {} if is_added else self.__ended.setdefault(trial.config_id, {})
        ended[trial.replicate] = trial
        if len(ended) < self.__seeds_per_config and not is_added:
            return
        if not is_added:  # A trial that was cut short goes on with no word to a searcher.
            kept = {seed: each for seed, each in ended.items() if each.stop_reason not in TAKEN_UP}
            self.__ended[trial.config_id] = kept
        first = ended[min(ended)]
        metrics = listed(self.metric)
        scored = [each for _, each in sorted(ended.items()) if _has_scores(each, metrics)]
        is_lost = not scored or any(_has_failed(each, metrics) for each in ended.values())
        result = None if is_lost else _mean_result(scored, metrics)
        if first.trial_id in self.__own:
            self.__completed.add(first.trial_id)
            self.on_trial_complete(self.__own.pop(first.trial_id), result, error=result is None)
        elif first.trial_id in self.__completed and not self.__takes_points():
            self.context.notify(
                f"{type(self).__name__} hears of a trial's end once, so it misses a correction or a retry. "
                "To tell it of those, give it add_evaluated_point(parameters, value, **kwargs)."
            )
        elif result is not None and (
            not (first.is_baseline or first.origin != "searched") or self.__can_learn_from(first)
        ):
            value = unlisted([result[metric] for metric in metrics]) if metrics else 0.0
            is_early = not any(each.stop_reason in FULLY_TRAINED for each in scored)
            self.add_evaluated_point(first.config, value, pruned=is_early)

    def __can_learn_from(self, given: Trial) -> bool:
        """A searcher never suggested it, and may not expect values outside its ranges."""
        space = self.context.space
        return self.__takes_points() and space.is_complete(space.encode(given.config))

    def __takes_points(self) -> bool:
        return type(self).add_evaluated_point is not Searcher.add_evaluated_point


def _with_flat_keys(result: dict[str, Any]) -> dict[str, Any]:
    """Ray Tune's searchers read nested values as `result["a/b"]` and `result["config/lr"]`."""
    result = editable(result)
    return flatten(result) | result


def _has_scores(trial: Trial, metrics: list[str]) -> bool:
    return all(lookup(trial.progress.scored, metric) is not None for metric in metrics)


def _has_failed(trial: Trial, metrics: list[str]) -> bool:
    values = (lookup(trial.progress.scored, metric) for metric in metrics)
    has_diverged = any(isinstance(value, float) and not math.isfinite(value) for value in values)
    return trial.status is Status.ERROR or has_diverged


def _mean_result(trials: list[Trial], metrics: list[str]) -> dict[str, Any]:
    results = [_with_flat_keys(trial.progress.scored) for trial in trials]
    if len(results) == 1:
        return results[0]
    return results[0] | {metric: sum(each[metric] for each in results) / len(results) for metric in metrics}
