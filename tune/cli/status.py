"""`tune ls` and `tune status`."""

from __future__ import annotations

import gc
import os
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import click

from tune.cli.listing import Listing, Row, latest_values, state_of, status_of
from tune.cli.lookup import DEFAULT_STORAGE
from tune.cli.output import FAILED, complain, json_option, print_json, say
from tune.cli.ranking import mean_in_words, winning_mean
from tune.core.errors import ConfigError
from tune.core.result import ITERATION
from tune.core.trial import Status, Trial
from tune.loggers.console import aligned
from tune.storage.files import StorageError
from tune.storage.folder import ExperimentFolder, experiments_in
from tune.storage.lock import live_driver
from tune.storage.reader import JournalReader
from tune.views.text import counted, pairs, short

_WATCH_S = 1.0
_CELL_WIDTH = 24
_LINES_AROUND_THE_ROWS = 8
_ENDINGS = {"interrupted": "stopped", "user": "stopped", "fail_fast": "failed"}


@contextmanager
def _without_collection() -> Iterator[None]:
    """Reading makes millions of objects and no cycles, so looking for those only costs time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _refresh(reader: JournalReader) -> bool:
    """Whether it is running. Asked on both sides of reading, as a run may begin or end meanwhile."""
    was_live = live_driver(reader.folder) is not None
    state = reader.read_all().state
    return was_live or (state.ended is None and live_driver(reader.folder) is not None)


def _best(reader: JournalReader) -> dict[str, Any] | None:
    from tune.analysis.experiment import ExperimentAnalysis

    if len(reader.state.objectives) != 1:
        return None
    analysis, (goal,) = ExperimentAnalysis._from_reader(reader), reader.state.objectives
    if (trial := analysis._best().trial) is None:
        return None
    best = {"trial_id": trial.trial_id, "metrics": {goal.metric: goal.value(trial.progress.scored)}}
    if not trial.is_trained_in_full or reader.state.is_population or reader.state.is_earlier(trial):
        best["step"] = trial.progress.scored[ITERATION]
    return best | {"mean": mean} if (mean := winning_mean(analysis, trial)) else best


def _best_line(best: dict[str, Any]) -> str:
    (metric,) = best["metrics"]
    score = mean_in_words(metric, best["mean"]) if "mean" in best else pairs(best["metrics"])
    step = f" at step {short(best['step'])}" if "step" in best else ""
    return f"Best: {best['trial_id']} with {score}{step}."


def _best_cell(best: dict[str, Any]) -> str:
    if "mean" not in best:
        return pairs(best["metrics"]) + (f" (step {short(best['step'])})" if "step" in best else "")
    return f"{pairs(dict.fromkeys(best['metrics'], best['mean']['score']))} (mean)"


def _overview(reader: JournalReader, is_live: bool) -> dict[str, Any]:
    state = reader.state
    counts = Counter(status_of(trial, is_live) for trial in state.trials)
    ending = "crashed" if state.ended is None else _ENDINGS.get(state.ended.reason, "finished")
    return {
        "name": reader.folder.name,
        "path": reader.folder.path,
        "state": "running" if is_live else ending,
        "updated": state.latest_time or None,
        "planned": state.run and state.run.planned,
        "counts": {str(status): counts[status] for status in Status},
        "best": _best(reader),
    }


def _progress(overview: dict[str, Any]) -> str:
    counts = overview["counts"]
    finished, created = counts["TERMINATED"] + counts["ERROR"], sum(counts.values())
    total = created if overview["state"] == "finished" else max(overview["planned"] or 0, created)
    return f"{finished:,}/{total:,}"


@click.command()
@click.argument("storage", metavar="[FOLDER]", required=False)
@json_option
def ls(storage: str | None, as_json: bool) -> None:
    """List the experiments in a folder, by default ./tune_results."""
    path = os.path.abspath(os.path.expanduser(storage or DEFAULT_STORAGE))
    if storage is not None and not os.path.isdir(path):
        raise ConfigError(f"{path} is not a folder. Name the storage_path that holds the experiments.")
    itself = ExperimentFolder(path)
    found, is_sound = [], True
    folders = [itself] if os.path.isfile(itself.journal) else experiments_in(path)
    with ThreadPoolExecutor(32) as pool:  # A dead claim from another host takes seconds to tell, once.
        list(pool.map(live_driver, folders))
    for folder in folders:
        reader = JournalReader(folder)
        try:
            found.append(_overview(reader, _refresh(reader)))
        except (StorageError, OSError) as error:
            complain(str(error))
            found.append(_overview(JournalReader(folder), False) | {"state": "unreadable"})
            is_sound = False
    if as_json:
        print_json(found)
    elif found:
        say(aligned([["name", "state", "trials", "failed", "best", "updated"], *map(_ls_row, found)]))
    else:
        say(f"There are no experiments in {path}.")
    sys.exit(0 if is_sound else FAILED)


def _ls_row(overview: dict[str, Any]) -> list[str]:
    return [
        short(overview["name"], 80),
        overview["state"],
        _progress(overview),
        str(overview["counts"]["ERROR"]),
        _best_cell(overview["best"]) if overview["best"] else "",
        time.strftime("%Y-%m-%d %H:%M", time.localtime(overview["updated"])) if overview["updated"] else "",
    ]


@click.command()
@click.argument("directory", metavar="DIR")
@click.option("--watch", is_flag=True, help="Keep it up to date until the run ends.")
@click.option("--sort", metavar="COLUMN", help="Lowest first; for the experiment's metric, best first.")
@click.option("--reverse", is_flag=True, help="In the opposite order.")
@click.option(
    "--filter",
    "filters",
    multiple=True,
    metavar="TEST",
    help="Such as status=running or 'lr<0.01'. May be repeated.",
)
@click.option("--columns", metavar="A,B", help="The results and parameters to show.")
@click.option("--limit", type=click.IntRange(min=0), help="The most trials to show.")
@json_option
def status(
    directory: str,
    watch: bool,
    sort: str | None,
    reverse: bool,
    filters: tuple[str, ...],
    columns: str | None,
    limit: int | None,
    as_json: bool,
) -> None:
    """Show an experiment's trials. It may still be running."""
    if columns and as_json:
        raise ConfigError("--columns is for the table. With --json, every value is printed.")
    reader, shown = JournalReader(ExperimentFolder(directory)), None
    while True:
        with _without_collection():
            is_live = _refresh(reader)
            if shown != (shown := (reader.size, is_live)):
                overview, listing = _overview(reader, is_live), Listing(reader.state, is_live)
                rows = listing.chosen(
                    filters, sort, reverse, overview["best"] and overview["best"]["trial_id"]
                )
                if as_json:
                    trials = [_record(row.trial, is_live) for row in rows[:limit]]
                    print_json({**overview, "trials": trials}, indent=None if watch else 2)
                else:
                    _draw(overview, listing, rows, columns, limit, is_watched=watch)
        if not (watch and is_live):
            return
        time.sleep(_WATCH_S)


def _record(trial: Trial, is_live: bool) -> dict[str, Any]:
    return {
        **state_of(trial, is_live),
        "config": trial.config,
        "metrics": latest_values(trial),
        "checkpoint": trial.checkpoint and trial.checkpoint.path,
        "path": trial.path,
        "error": trial.error,
    }


def _draw(
    overview: dict[str, Any],
    listing: Listing,
    rows: list[Row],
    columns: str | None,
    limit: int | None,
    *,
    is_watched: bool,
) -> None:
    is_terminal, (width, height) = sys.stdout.isatty(), shutil.get_terminal_size()
    asked = [listing.column(word.strip()) for word in columns.split(",")] if columns else []
    shown, redraws = rows[:limit], is_watched and overview["state"] == "running"
    if is_watched:
        click.clear()
    if redraws and is_terminal:
        room = max(height - _LINES_AROUND_THE_ROWS, 1)
        kept = {
            id(row) for row in sorted(shown, key=lambda row: row.trial.status is not Status.RUNNING)[:room]
        }
        shown = [row for row in shown if id(row) in kept]
    keys, values = asked or listing.usual_columns(shown), [row.values for row in shown]
    table = [
        [_title(key, keys), *[_cell(each.get(key, "")) for each in values]]
        for key in ("trial", "status", *keys)
    ]
    while (
        is_terminal
        and not columns
        and table[4 + ("role" in keys) :]
        and sum(max(map(len, each)) + 2 for each in table) > width
    ):
        table.pop()
    counts = overview["counts"]
    others = {"running": counts["RUNNING"], "paused": counts["PAUSED"], "failed": counts["ERROR"]}
    tally = "".join(f", {count:,} {word}" for word, count in others.items() if count)
    lines = [f"{overview['name']}: {overview['state']}; {_progress(overview)} trials finished{tally}."]
    if best := overview["best"]:
        lines.append(_best_line(best))
    if overview["state"] in ("crashed", "stopped"):
        lines.append("To continue it, run it again with --resume, or with resume=True.")
    lines += ["", aligned([list(row) for row in zip(*table, strict=True)])]
    if len(shown) < len(rows):
        lines.append(f"... and {counted(len(rows) - len(shown), 'more trial')}")
    say("\n".join(lines) + "\n" * redraws)


def _cell(value: Any) -> str:
    """Most cells are plain as they are, and `short` would take a third of the time to find that out."""
    if type(value) in (str, int) and len(text := str(value)) <= _CELL_WIDTH and text.isprintable():
        return text
    return short(value, _CELL_WIDTH)


def _title(key: str, keys: list[str]) -> str:
    title = "step" if key == ITERATION else key.removeprefix("config/")
    return short(key if title in (*keys, "trial", "status") else title, 32)
