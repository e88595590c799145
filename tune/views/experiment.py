"""One experiment as everything that shows it sees it, kept up at the cost of each new event."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tune.core import events as ev
from tune.core.pareto import FrontRow, pareto_front
from tune.core.ranking import Objective
from tune.core.result import ITERATION
from tune.core.standings import Leaderboard
from tune.core.state import ExperimentState
from tune.core.trial import Status, Trial
from tune.storage.cache import write_cache
from tune.storage.mirror.copies import (
    catch_up,
    copy_in,
    folder_to_read,
    is_running,
    lasting_name,
    mirror_status,
)
from tune.storage.mirror.link import MirrorStatus
from tune.storage.reader import JournalReader
from tune.views.best import why_no_winner
from tune.views.caching import contents, events_up_to, followed, steps_between_writes, timeline_so_far
from tune.views.rows import Mean, RunState, Summary, TrialRow, Winner, waiting_jobs
from tune.views.scopes import scored_in_scope
from tune.views.text import json_ready
from tune.views.timeline import Timeline
from tune.views.verdict import Verdict, verdict_of

if TYPE_CHECKING:
    from tune.core.lineage import Schedule
    from tune.views.baseline import Comparison

_ENDINGS: dict[str, RunState] = {"interrupted": "stopped", "user": "stopped", "fail_fast": "failed"}
_LAG_OF_A_DRIVER = 3
"""A driver's cache lags by fewer of its intervals than this. It holds more than a reader's would."""


class ExperimentView:
    """Starts from what `reader` has read. The driver feeds it with `observe`; anyone else calls `refresh`.

    An event only notes which trial it touched. Rows and rankings are worked out when someone asks, and
    then only for those trials. Nothing is kept for each result unless `timeline` has been asked for.
    """

    def __init__(self, reader: JournalReader, state: ExperimentState | None = None) -> None:
        self.reader = reader
        self.state = state or reader.state
        self.version = 0
        """Rises with every change. It means nothing to another view."""
        self.running = {trial.trial_id: None for trial in self.state.trials if trial.status is Status.RUNNING}
        """The ids of the trials that the journal has as running, in the order of their starts."""
        self.fresh_runs = {trial.trial_id: trial for trial in self.state.trials if trial.role != "search"}
        """The finalists' runs on fresh seeds, by id."""
        self._changed_at = {trial.trial_id: 0 for trial in self.state.trials}
        """The version of each trial's last change, the latest last."""
        self._rows: dict[str, TrialRow] = {}
        self._queued: set[str] = set()
        """The trials that have been started, and still wait for a batch job."""
        self._note_queued()
        self.mirror: MirrorStatus | None = None
        """As of the last `refresh`."""

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> ExperimentView:
        """The experiment at that path or URL, as it stands. It takes no lock, and unpickles nothing."""
        view = cls(JournalReader(folder_to_read(path)).read_all())
        view.renew_cache()
        return view

    def renew_cache(self) -> None:
        """Writes the cache if the reader had to do without, and no driver would have let it lag so far."""
        reader = self.reader
        lag = reader.steps - reader.cached_steps
        if lag < steps_between_writes(reader) * (_LAG_OF_A_DRIVER if reader.cached_steps else 1):
            return
        is_wanted = not (self.state.judged_by or copy_in(reader.folder))
        if is_wanted and os.access(self.state.path, os.W_OK) and (found := contents(reader, self.timeline)):
            write_cache(reader.folder, *found)

    def observe(self, event: ev.Event, trial: Trial | None) -> None:
        """Takes an event that the reader has just folded into its state."""
        self.version += 1
        known = vars(self)  # Where the cached properties are, once someone has asked for them.
        known.pop("verdict", None)
        known.pop("front", None)
        if trial is not None:
            self._take(trial)
        elif isinstance(event, ev.JobChanged):
            self._note_queued()
        elif isinstance(event, ev.RunStarted):
            self._note_queued()
            known.pop("board", None)  # It may have other objectives or constraints.
            self._set_live(True)
        elif isinstance(event, ev.RunEnded):
            self._set_live(False)
        if "timeline" in known:
            self.timeline = followed(self.timeline, event, trial, self.reader)

    def refresh(self) -> list[str]:
        """Reads the journal's new records, and returns the ids of the trials that have changed."""
        before = self.version
        catch_up(self.reader.folder)
        # Asked on both sides of reading, as a run may begin or end meanwhile.
        was_live = is_running(self.reader.folder)
        for event, trial in self.reader.read():
            self.observe(event, trial)
        self._set_live(was_live or self._has_driver())
        if (mirror := mirror_status(self.reader.folder)) != self.mirror:
            self.mirror = mirror
            self.version += 1
        return self.changed_since(before)

    def changed_since(self, version: int) -> list[str]:
        """The ids of the trials that have changed after that version, the latest first."""
        return list(itertools.takewhile(lambda name: self._changed_at[name] > version, self.latest_first()))

    def latest_first(self) -> Iterator[str]:
        """All trials' ids, by the time of their last change."""
        return reversed(self._changed_at)

    @cached_property
    def is_live(self) -> bool:
        """Whether it has a run, or is open. Telling that of another host's can take seconds."""
        return self._has_driver()

    def row(self, trial_id: str) -> TrialRow:
        """The same object for as long as the trial does not change."""
        if trial_id not in self._rows:
            self._rows[trial_id] = TrialRow.of(self.state[trial_id], self.is_live, trial_id in self._queued)
        return self._rows[trial_id]

    def summary(self) -> Summary:
        """Where the experiment stands, without its rows."""
        counts = {status: self.state.counts[status] for status in Status}
        if self.is_live:
            not_running = sum(trial_id in self.running for trial_id in self._queued)
        else:
            not_running = sum(self.state[trial_id].lease is None for trial_id in self.running)
        counts[Status.PENDING] += not_running
        counts[Status.RUNNING] -= not_running
        ended = self.state.ended
        if ended is not None and ended.reason == "finished":  # Confirming does not finish a stopped search.
            ended = self.state.search_run_ended
        ending = "crashed" if ended is None else _ENDINGS.get(ended.reason, "finished")
        live: RunState = (
            "paused" if self.state.steering.is_paused else "open" if self.state.is_open else "running"
        )
        return Summary(
            name=json_ready(self.reader.folder.name),
            path=json_ready(lasting_name(self.state.path)),
            state=live if self.is_live else ending,
            updated=self.state.latest_time or None,
            planned=self.state.planned,
            counts=counts,
            best=self.winner if len(self.state.objectives) == 1 else None,
            notices=list(self.state.notices),
            waiting=waiting_jobs(self.jobs),
            mirror=self.mirror or mirror_status(self.reader.folder),
            objectives=[Objective(json_ready(each.metric), each.mode) for each in self.state.objectives],
        )

    @property
    def jobs(self) -> list[ev.JobChanged]:
        """The run's batch jobs, waiting or running, oldest first. None outlives its driver."""
        return list(self.state.jobs.values()) if self.state.jobs and self.is_live else []

    @property
    def run(self) -> ev.RunStarted:
        """The latest run's settings. One must have begun."""
        assert self.state.run is not None
        return self.state.run

    @cached_property
    def board(self) -> Leaderboard:
        """The search's configs in order of the first objective, which there must be."""
        return Leaderboard.of(self.state)

    @cached_property
    def verdict(self) -> Verdict | None:
        """What the fresh runs show. None until each finalist has had two."""
        if not self.fresh_runs or not self.state.objectives or self.state.judged_by:
            return None  # The finalists were chosen by the run's own objective.
        return verdict_of(self.state, self.board, self.fresh_runs.values())

    @cached_property
    def front(self) -> list[FrontRow]:
        """The Pareto front; empty with fewer than two objectives. Any change has it worked out anew."""
        return pareto_front(self.state) if len(self.state.objectives) > 1 else []

    @property
    def comparison(self) -> Comparison | None:
        """Whether tuning beat the baseline. None without a baseline, or without a metric."""
        if self.state.baselines.config_id is None or not self.state.objectives:
            return None
        from tune.views.baseline import comparison_of  # Most runs have none.

        return comparison_of(self.state, self.board, self.verdict, self.front)

    @property
    def leader(self) -> Trial | None:
        """The verdict's winner, or else the search's by the first objective. It may be an `earlier`."""
        if self.verdict is not None and (finalist := self.verdict.winner):
            return finalist.trial
        standing = self.board.winner if self.state.objectives else None
        return None if standing is None else self.state.own_snapshot(standing.trials[0])

    @property
    def best(self) -> Trial | None:
        """The leader, if there is a single objective."""
        return self.leader if len(self.state.objectives) == 1 else None

    @property
    def why_no_best(self) -> str:
        """A sentence for when `best` is None."""
        if len(self.state.objectives) != 1:
            lack = "several objectives" if self.state.objectives else "no metric and mode"
            return f"The run has {lack}, so its trials are not ranked."
        return why_no_winner(self.board, self.state)

    @property
    def winner(self) -> Winner | None:
        """The leader, with the score that it leads by."""
        if (trial := self.leader) is None:
            return None
        is_final = trial.is_trained_in_full and not (self.state.is_population or self.state.is_earlier(trial))
        return Winner(
            trial.trial_id,
            {json_ready(goal.metric): goal.value(trial.progress.scored) for goal in self.state.objectives},
            step=None if is_final else json_ready(trial.progress.scored[ITERATION]),
            mean=self._winning_mean(trial),
        )

    def best_first(self) -> list[Trial]:
        """The best trial or the Pareto front, the rest of the search by its first metric, then the others."""
        standings = self.board.standings() if self.state.objectives else []
        first = [self.best] if self.best else [row[0].trials[0] for row in self.front]
        ranked = (trial for standing in standings for trial in standing.trials)
        return list(dict.fromkeys([*first, *ranked, *self.state.trials]))

    def ranked_by(self, objective: Objective, scope: str = "last") -> ExperimentView:
        """As if the run had had that objective. Such a view has no verdict, and does not follow this one."""
        if scope == "last" and self.state.objectives == [objective]:
            return self
        state = copy.copy(self.state)
        state.trials = scored_in_scope(self.state, objective, scope)
        state.judged_by = objective
        state.objectives = [objective]
        state.run = state.run and replace(state.run, objectives=state.objectives)
        view = ExperimentView(self.reader, state)
        view.board.by_last_score |= scope == "all"  # A trial's best result at any step is no early score.
        return view

    @cached_property
    def timeline(self) -> Timeline:
        """It is kept up from its first use."""
        return timeline_so_far(self.reader, self.state.objectives)

    def events(self) -> Iterator[tuple[ev.Event, Trial | None]]:
        """Those that this view has seen, read again. A running experiment has more by now."""
        return events_up_to(self.reader, self.reader.again())

    def schedule(self, trial: Trial) -> Schedule:
        """The configs that led to the trial's last result."""
        from tune.core.lineage import Lineage  # A run itself never asks.

        return Lineage(self.events()).schedule(trial.trial_id)

    def _take(self, trial: Trial) -> None:
        self._touch(trial.trial_id)
        if trial.status is Status.RUNNING:
            self.running[trial.trial_id] = None
        else:
            self.running.pop(trial.trial_id, None)
        if trial.role != "search":
            self.fresh_runs[trial.trial_id] = trial
        if "board" in vars(self):
            self.board.update(trial)
            self.board.by_last_score = self.state.is_population

    def _note_queued(self) -> None:
        queued = {job.trial_id for job in self.state.jobs.values() if job.trial_id}
        for trial_id in queued ^ self._queued:
            self._touch(trial_id)
        self._queued = queued

    def _touch(self, trial_id: str) -> None:
        self._rows.pop(trial_id, None)
        self._changed_at.pop(trial_id, None)
        self._changed_at[trial_id] = self.version

    def _has_driver(self) -> bool:
        return self.state.is_open or (self.state.ended is None and is_running(self.reader.folder))

    def _set_live(self, is_live: bool) -> None:
        """A driver that dies writes no record, and yet its trials are no longer running."""
        if vars(self).get("is_live") != is_live:
            self.is_live = is_live
            self.version += 1
            for trial_id in self.running:
                self._touch(trial_id)

    def _winning_mean(self, leader: Trial) -> Mean | None:
        if self.verdict is not None and (finalist := self.verdict.winner):
            return Mean(finalist.mean, len(finalist.scores), confirmed=True)
        standing = self.board.winner
        if standing is None or len(self.board.replicates_of(leader.config_id)) == 1:
            return None
        return Mean(standing.score(self.board.objective), standing.scored, confirmed=False)
