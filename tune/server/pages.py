"""The routes that give the dashboard its views."""

from __future__ import annotations

import asyncio
import time
from typing import Annotated

import msgspec
from msgspec import Meta

from tune.core.lookup import trial_in
from tune.core.ranking import Mode, Objective
from tune.dashboard.comparison import MOST_COMPARED, Column, column_of, comparison_panels, with_outcome
from tune.dashboard.overview import overview_panels
from tune.dashboard.trial import trial_panels
from tune.server.feeds import ExperimentFeed, PanelFeed, Update
from tune.server.readings import Reading
from tune.server.refusals import HttpError
from tune.server.routes import EXPERIMENT, TRIAL, Call, Route
from tune.server.streams import EVENTS, Stream, event_of
from tune.views.best import no_number_for

_TICKS = 2
_TICKS_FOR_SEVERAL = 4


class ListQuery(msgspec.Struct):
    """Which experiments."""

    compare: Annotated[
        str, Meta(description="Names with slashes between them. By default, all are listed.")
    ] = ""


class JudgedQuery(msgspec.Struct):
    """What ranks the trials."""

    metric: Annotated[str, Meta(description="Any that has been reported. By default, the objectives.")] = ""
    mode: Mode = "min"


class ExperimentQuery(JudgedQuery):
    """What ranks the trials, and where the stream goes on from."""

    since: Annotated[str, Meta(description="The id of the last event that was taken.")] = "0"


def _event(update: Update, cursor: str = "") -> bytes:
    is_news = update.parts or update.order is not None or update.rows or update.reset
    return event_of("update", update, cursor) if is_news else b""


def _may_act(call: Call) -> bool:
    return bool(call.request.scope["tune.access"] == "write")


async def _judged_by(call: Call) -> Objective | None:
    query: JudgedQuery = call.query
    wanted = Objective(query.metric, query.mode)

    def check(reading: Reading) -> Objective | None:
        state = reading.view.state
        if wanted.metric not in [*reading.page.numeric_metrics, *(goal.metric for goal in state.objectives)]:
            raise HttpError(no_number_for(wanted.metric, state.trials), "invalid")
        return None if state.objectives == [wanted] else wanted

    return await call.read(check) if query.metric else None


async def _experiment(call: Call) -> Stream:
    judged_by = await _judged_by(call)
    feed = ExperimentFeed(call.query.since, may_act=_may_act(call))

    async def poll() -> tuple[bytes, int]:
        update = await call.service.readings.read(call.name, feed.update, judged_by=judged_by)
        return _event(update, feed.since), 0 if feed.is_behind else _TICKS

    return Stream(call, await poll(), poll)


async def _trial(call: Call) -> Update:
    def look(reading: Reading) -> Update:
        metrics = reading.page.numeric_metrics
        trial = trial_in(reading.view.state, call.request.path_params["trial"])
        return PanelFeed().update(trial_panels(reading.view, trial, metrics, may_act=_may_act(call)))

    return await call.service.readings.read(call.name, look, judged_by=await _judged_by(call))


def _column(reading: Reading) -> Column:
    view = reading.view
    return with_outcome(reading.page.follower.kept("column", view.winner, lambda: column_of(view)), view)


async def _several(call: Call) -> Stream:
    service = call.service
    names = [*dict.fromkeys(filter(None, call.query.compare.split("/")))]
    if len(names) > MOST_COMPARED:
        raise HttpError(f"Up to {MOST_COMPARED} experiments can be compared, not {len(names)}.", "invalid")
    feed = PanelFeed()

    async def poll() -> tuple[bytes, int]:
        if names:
            columns = await asyncio.gather(*(service.readings.read(name, _column) for name in names))
            update = await asyncio.to_thread(lambda: feed.update(comparison_panels(columns)))
        else:
            summaries = await service.listing.summaries()
            disk = service.disk.known(summaries)
            update = await asyncio.to_thread(
                lambda: feed.update(overview_panels(summaries, disk, time.time()))
            )
        return _event(update), _TICKS_FOR_SEVERAL

    return Stream(call, await poll(), poll)


ROUTES = [
    Route(
        "GET",
        "/api/view",
        _several,
        "Follow the dashboard's list, or a comparison. Each `update` event has the panels that changed.",
        EVENTS,
        ListQuery,
    ),
    Route(
        "GET",
        f"{EXPERIMENT}/view",
        _experiment,
        "Follow an experiment's dashboard. Each `update` event has the panels and rows that changed.",
        EVENTS,
        ExperimentQuery,
    ),
    Route("GET", f"{TRIAL}/view", _trial, "The dashboard's panels for a trial.", Update, JudgedQuery),
]
