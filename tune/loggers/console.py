"""What a run prints: a live table in a terminal, a few lines anywhere else."""

from __future__ import annotations

import math
import os
import shutil
import sys
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from tune.core import commands as cmd
from tune.core import events as ev
from tune.core.errors import first_few
from tune.core.logger import Logger
from tune.core.trial import TAKEN_UP, Status, Trial
from tune.storage.folder import ExperimentFolder
from tune.storage.mirror.link import link_of
from tune.views.columns import Cells
from tune.views.errors import error_kind
from tune.views.experiment import ExperimentView
from tune.views.overview import Overview
from tune.views.reporter import ProgressReporter
from tune.views.rows import status_word
from tune.views.text import counted, pairs, printable, short, users_frames

if TYPE_CHECKING:
    from tune.loggers.table import LiveTable

_REDRAW_S = 0.5
_IDLE_REDRAW_S = 2.0
_LOG_LINE_S = 30.0
_MOST_DRAWN_ROWS = 300
_MOST_ERRORS_SHOWN = 10
_MOST_NAMED = 8
_FAILURES = {None: "failed", "failure": "failed, and will be tried again"}
"""By the cause of an interruption; a trial that has ended has none."""


class Printer:
    """Prints above the live table when there is one. Notices go to standard error, each once."""

    def __init__(self, verbose: int, prefix: str = "") -> None:
        self.verbose = verbose
        self.prefix = prefix
        self.table: LiveTable | None = None
        self._noticed: set[str] = set()
        self._lock = threading.Lock()

    def say(self, text: str) -> None:
        """To standard output, unless the run is silent."""
        if self.verbose:
            self._print(text, is_notice=False)

    def notify(self, text: str) -> None:
        """A warning, which a silent run prints too."""
        if text not in self._noticed:
            self._noticed.add(text)
            self._print(text, is_notice=True)

    def _print(self, text: str, *, is_notice: bool) -> None:
        text = printable(self.prefix + text)
        with self._lock, suppress(OSError, ValueError):  # A closed pipe must not end the run.
            if self.table is not None and (not is_notice or os.isatty(2)):
                self.table.print(text, is_notice=is_notice)
            else:
                stream = sys.stderr if is_notice else sys.stdout
                encoding = getattr(stream, "encoding", None) or "utf-8"
                print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


class Progress(Logger):
    """For a run that is not silent: its opening lines, its errors, and how far it has come.

    Args:
        view: Gives the run's view, which has taken every event so far.
    """

    def __init__(
        self,
        view: Callable[[], ExperimentView],
        printer: Printer,
        reporter: ProgressReporter,
        why_parallel: str,
        *,
        may_draw: bool,
    ) -> None:
        self._catch_up = view
        self._view = view()
        self._printer = printer
        self._reporter = reporter
        self._why_parallel = why_parallel
        self._is_live = may_draw and _is_terminal()
        usual = _REDRAW_S if self._is_live else _LOG_LINE_S
        self._interval = usual if reporter.max_report_frequency is None else reporter.max_report_frequency
        self._overview: Overview | None = None
        self._has_opened = False
        self._shown_at = 0.0
        self._has_news = False
        self._error_kinds: set[str] = set()
        self._reasons_to_wait: set[str] = set()

    def observe(self, event: ev.Event, trial: Trial | None) -> None:
        self._has_news |= trial is not None
        if trial is None or self._printer.verbose >= 2 or getattr(event, "error", None):
            self._print_about(event, trial)

    def _print_about(self, event: ev.Event, trial: Trial | None) -> None:
        self._catch_up()
        if isinstance(event, ev.RunStarted):
            self._overview = Overview(self._view, self._reporter)
            self._shown_at = event.time
        # Limits that were set in an earlier run are put in force by the record after a run's first.
        opens_with = ev.Replanned if self._view.state.steering.options else ev.RunStarted
        if not self._has_opened and isinstance(event, opens_with):
            self._has_opened = True
            self._printer.say(self._opening(self._view.run))
        if isinstance(event, ev.Commanded):
            self._has_news = True
            if order := _in_words(event):
                self._printer.say(f"On request: {order}.")
        if isinstance(event, ev.JobChanged):
            self._note_job(event)
        if trial is None:
            return
        if error := getattr(event, "error", None):
            self._show_error(trial, error, getattr(event, "cause", None))
        if isinstance(event, ev.TrialEnded) and self._printer.verbose >= 2:
            scores = {goal.metric: goal.value(trial.progress.scored) for goal in self._view.state.objectives}
            steps = counted(trial.progress.iteration, "step")
            values = pairs({**scores, **trial.config})
            why = f"\n  {trial.stop_explanation}" if trial.stop_explanation else ""
            self._printer.say(f"{short(trial.name)} {status_word(trial)} after {steps}: {values}{why}")
        elif isinstance(event, ev.Reported) and self._printer.verbose >= 3:
            self._printer.say(f"{short(trial.name)} step {trial.progress.iteration}: {pairs(event.metrics)}")

    def _note_job(self, event: ev.JobChanged) -> None:
        """A log gets its next line at once if there is a new reason for which nothing runs."""
        self._has_news = True
        is_new = event.reason not in self._reasons_to_wait
        if event.reason and is_new and all(job.state != "running" for job in self._view.jobs):
            self._reasons_to_wait.add(event.reason)
            self._shown_at = -math.inf

    def _opening(self, run: ev.RunStarted) -> str:
        state = self._view.state
        is_set = "max_concurrent_trials" in state.steering.options
        at_once = f"at a time ({'after `tune set`' if is_set else self._why_parallel})."
        if run.only_confirms:
            return f"Confirming the best configs, {counted(run.parallelism, 'trial')} {at_once}"
        extra = f" and {state.extra:,} enqueued or added" if state.extra and run.planned else ""
        first = f"{_planned_trials(run)}{extra}, {run.parallelism:,} {at_once}"
        if trials := [trial for trial in state.trials if trial.role == "search"]:
            ended = Counter(trial.status for trial in trials if trial.stop_reason not in TAKEN_UP)
            failed = f", and {ended[Status.ERROR]:,} failed" if ended[Status.ERROR] else ""
            first = f"Resuming {first} {ended[Status.TERMINATED]:,} finished before{failed}."
        else:
            first = f"Running {first}"
        link = link_of(ExperimentFolder(state.path))
        mirror = f", and from there to {link.url}" if link else ""
        return f"{first}\nResults go to {state.path}{mirror} (seed {run.seed})."

    def _show_error(self, trial: Trial, error: str, cause: ev.Cause | None) -> None:
        kind = error_kind(error)
        if kind not in self._error_kinds and len(self._error_kinds) < _MOST_ERRORS_SHOWN:
            self._error_kinds.add(kind)
            what_happened = _FAILURES.get(cause, "was cut off, and will continue")
            self._printer.notify(
                f"{short(trial.name)} {what_happened}. "
                f"The same error will not be shown twice.\n{users_frames(error)}"
            )

    def tick(self, now: float) -> None:
        self._catch_up()
        if self._overview is None or now - self._shown_at < self._interval:
            return
        if self._is_live and (self._has_news or now - self._shown_at >= _IDLE_REDRAW_S):
            if self._printer.table is None:
                from tune.loggers.table import LiveTable  # Only now, so that a short run never loads it.

                self._printer.table = LiveTable(self._overview)
            self._printer.table.draw(now)
        elif self._has_news:
            overview = self._overview
            parts = (f"{overview.progress_line(now)}.", overview.waiting_line(), overview.best_line())
            self._printer.say(" ".join(filter(None, parts)))
        else:
            return
        self._shown_at = now
        self._has_news = False

    def abandon(self) -> None:
        if (table := self._printer.table) is not None:
            self._printer.table = None
            table.close()

    def close(self) -> None:
        self.abandon()
        self._catch_up()
        if self._overview is None or self._view.run.only_confirms:
            return
        width = shutil.get_terminal_size((120, 0)).columns
        columns, kinds = self._overview.table(width, self._reporter.max_progress_rows)
        if kinds and self._printer.prefix:  # In one piece, as other runs are printing too.
            self._printer.say(f"\n{_padded(columns)}\n")
        elif kinds:
            self._printer.say("")
            print_table(columns, kinds, self._printer.say)
            self._printer.say("")


def _in_words(event: ev.Commanded) -> str:
    """Whoever watches a run may not be the one who steers it. Empty for what shows anyway."""
    trials = first_few(event.trial_ids, _MOST_NAMED)
    match event.command:
        case cmd.PauseRun():
            return "no trial starts until `tune resume`"
        case cmd.ResumeRun():
            return "the run goes on"
        case cmd.SetOptions():
            return pairs(event.command.values())
        case cmd.Enqueue():
            return f"{trials} enqueued, with {pairs(event.command.config)}"
        case cmd.Retry():
            return f"{trials} will run again"
        case cmd.Add():
            return f"{counted(len(event.trial_ids), 'trial')} added from elsewhere"
    return ""


def _planned_trials(run: ev.RunStarted) -> str:
    """With its factors where a grid or seeds multiply the samples, which surprises people."""
    if run.planned is None:
        return "trials until the search or a budget ends"
    samples = run.settings["num_samples"]
    seeds = run.settings["seeds_per_config"]
    points, rest = divmod(run.planned, samples * seeds)
    amount = counted(run.planned, "trial")
    if rest or points < 1 or (seeds == 1 and 1 in (points, samples)):
        return amount
    factors = [
        f"{points:,} grid points" if points > 1 else "",
        counted(samples, "sample"),
        f"{seeds} seeds" if seeds > 1 else "",
    ]
    return f"{amount} ({' x '.join(filter(None, factors))})"


def print_table(columns: Cells, kinds: Sequence[str], say: Callable[[str], None]) -> None:
    """A terminal gets rich's table, with each row in the colour of its kind.

    Pipes and very long tables get plain text through `say`: rich takes 50 ms to load, and 0.1 ms a cell.
    """
    if _is_terminal() and len(kinds) <= _MOST_DRAWN_ROWS:
        from tune.loggers.table import draw_table

        draw_table(columns, kinds)
    else:
        say(_padded(columns))


def _padded(columns: Cells) -> str:
    widths = [max(map(len, column)) for column in columns]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True))


def _is_terminal() -> bool:
    """Notebooks and IDE consoles may claim to be one, and cannot redraw."""
    is_tty = getattr(sys.stdout, "isatty", bool)()
    return bool(is_tty) and "ipykernel" not in sys.modules and os.environ.get("TERM") != "dumb"
