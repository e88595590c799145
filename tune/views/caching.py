"""When a journal's cache is worth writing, and the timeline's part of it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from tune.core import events as ev
from tune.core.ranking import Objective
from tune.core.trial import Trial
from tune.storage.cache import Cache, Place, UnusableCacheError
from tune.storage.reader import JournalReader
from tune.views.timeline import Timeline

TIMELINE = "timeline"

_FEWEST_STEPS = 2000
"""Fewer are read in a moment."""
_STEPS_A_TRIAL = 4
"""A trial costs about as much to write as so many results cost to read."""
_SHARE = 0.01
"""Each write is of the whole. This keeps the work for each result the same."""


def steps_between_writes(reader: JournalReader, *, will_grow: bool = True) -> float:
    """After how many new results and checkpoints the cache is to be written again."""
    return max(_FEWEST_STEPS, _STEPS_A_TRIAL * len(reader.state.trials), _SHARE * reader.steps * will_grow)


def contents(reader: JournalReader, timeline: Timeline) -> tuple[Place, dict[str, bytes]] | None:
    """What every cache holds. None if there is a value that it cannot."""
    try:
        place, parts = reader.for_cache()
        return place, parts | {TIMELINE: timeline.packed()}
    except Exception:  # Such as for a whole number of more than 64 bits. No run may end for that.
        return None


def timeline_in(cache: Cache) -> Timeline:
    """Raises UnusableCacheError."""
    with cache.unpacking(TIMELINE) as part:
        return Timeline.unpacked(part)


def followed(timeline: Timeline, event: ev.Event, trial: Trial | None, reader: JournalReader) -> Timeline:
    """The timeline after the reader's latest event. A run with other objectives needs a new one."""
    if type(event) is ev.RunStarted and timeline.objectives != (objectives := reader.state.objectives):
        if reader.state.trials:
            return timeline_so_far(reader, objectives)
        timeline = Timeline([*objectives], seconds=timeline.seconds)
    timeline.observe(event, trial, reader)
    return timeline


def timeline_so_far(reader: JournalReader, objectives: Sequence[Objective]) -> Timeline:
    """As far as `reader` has come. It reads again whatever the cache does not cover."""
    again = reader.again()
    try:
        cache = again.cache(TIMELINE)
        timeline = timeline_in(cache)
        if cache.place.size > reader.size or timeline.objectives != objectives:
            raise UnusableCacheError("it has gone further, or has other objectives")
        if cache.place.size < reader.size:
            again.skip_ahead(cache)
        else:
            return timeline
    except UnusableCacheError:
        timeline = Timeline([*objectives])
    for event, trial in events_up_to(reader, again):
        timeline.observe(event, trial, again)
    return timeline


def events_up_to(reader: JournalReader, again: JournalReader) -> Iterator[tuple[ev.Event, Trial | None]]:
    """Those that the second reader has yet to read, and the first has. A live journal has more by now."""
    return itertools.takewhile(lambda _: again.size <= reader.size, again.read())
