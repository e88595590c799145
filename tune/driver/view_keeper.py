"""Keeps a driver's view and the journal's cache up while it writes, and starts a stand-in from the cache."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial

from tune.core import events as ev
from tune.core.policy import Policy, digest_of
from tune.core.trial import Trial
from tune.runner.plan import Plan
from tune.storage.cache import Cache, Place, UnusableCacheError, write_cache
from tune.storage.reader import JournalReader, runs_of
from tune.views.caching import TIMELINE, contents, followed, steps_between_writes, timeline_in
from tune.views.experiment import ExperimentView
from tune.views.timeline import Timeline

Events = Iterable[tuple[ev.Event, Trial | None]]

_SCHEDULER = "scheduler"
_SEARCHER = "searcher"
_MOST_UNSEEN = 128


class SpoiltPlanError(Exception):
    """The cache failed after the policies had heard of its outline, so they must be made anew."""


class ViewKeeper:
    """Takes every event of the journal. The plan's policies must have been set up, and know of none yet."""

    def __init__(self, reader: JournalReader, plan: Plan) -> None:
        self._reader = reader
        self._plan = plan
        self._view = ExperimentView(reader)
        self._unseen: list[tuple[ev.Event, Trial | None]] = []
        """What the view has yet to take. Many events in a row cost less than each as it comes."""
        self._policies: dict[str, Policy] = {_SCHEDULER: plan.scheduler, _SEARCHER: plan.searcher}
        self._written_steps = math.inf
        """Until the journal has the plan's run, since the policies' parts are taken to be that run's."""

    def past(self, *, may_skip: bool = False) -> Iterator[tuple[ev.Event, Trial | None]]:
        """The journal so far, for the runner. With `may_skip`, the cache stands in for the results it has."""
        reader = self._reader
        try:
            cache = reader.cache(TIMELINE, *self._policies)
            timeline = timeline_in(cache)
        except UnusableCacheError:
            timeline = Timeline([])
            cached_size = 0
        else:
            cached_size = cache.place.size
            if may_skip:
                yield from self._skip_ahead(cache)
            del cache  # It is large, and the rest can take long.
        for event, trial in reader.read():
            if reader.size > cached_size:
                timeline = followed(timeline, event, trial, reader)
            yield event, trial
        self._view = ExperimentView(reader)
        self._view.timeline = timeline
        if not self._plan.begins_run:
            self._written_steps = reader.cached_steps

    def _skip_ahead(self, cache: Cache) -> Iterator[tuple[ev.Event, Trial | None]]:
        has_digests = self._plan.stopper is None and cache.parts.keys() >= self._policies.keys()
        if not has_digests or len(runs_of(self._reader.folder)) != len(cache.place.runs):
            return
        try:
            outline = self._reader.skip_ahead(cache)
        except UnusableCacheError:
            return
        yield from outline
        try:
            for name, policy in self._policies.items():
                with cache.unpacking(name) as digest:
                    policy._take_digest(digest)
        except UnusableCacheError as error:
            raise SpoiltPlanError from error

    def observe(self, event: ev.Event, trial: Trial | None) -> None:
        """Takes an event that has just been written."""
        self._unseen.append((event, trial))
        # For the first two the timeline reads the journal, which must not have gone further.
        if trial is None or trial.has_fallen_back or len(self._unseen) >= _MOST_UNSEEN:
            self.view()
            if type(event) is ev.RunStarted:
                self._written_steps = 0

    def view(self) -> ExperimentView:
        """Up to date, and the same object once the past has been read."""
        for event, trial in self._unseen:
            self._view.observe(event, trial)
        self._unseen.clear()
        return self._view

    def due_write(self) -> Callable[[], None] | None:
        """If a write is due, its second half. Call that where the searcher is called, and in its turn."""
        reader = self._reader
        least = steps_between_writes(reader, will_grow=reader.state.ended is None)
        if reader.steps - self._written_steps < least or not reader.is_in_step:
            return None
        self._written_steps = reader.steps
        if (found := contents(reader, self.view().timeline)) is None:
            return None
        place, parts = found
        return partial(self._write, place, parts | self._part_of(_SCHEDULER))

    def _write(self, place: Place, parts: dict[str, bytes]) -> None:
        write_cache(self._reader.folder, place, parts | self._part_of(_SEARCHER))

    def _part_of(self, name: str) -> dict[str, bytes]:
        digest = digest_of(self._policies[name]) if self._plan.searches else None
        return {} if digest is None else {name: digest}
