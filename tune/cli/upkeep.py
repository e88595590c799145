"""`tune stop` and `tune repair`."""

from __future__ import annotations

import os
import time
from contextlib import suppress

import click

from tune.cli.lookup import trial_in
from tune.cli.output import complain, json_option, print_json, say
from tune.core.errors import TuneError
from tune.storage.files import cannot_write
from tune.storage.folder import ExperimentFolder
from tune.storage.lock import live_driver
from tune.storage.reader import JournalReader
from tune.views.text import counted

_POLL_S = 0.1
_PATIENCE_S = 60
_MOST_LINES_LISTED = 20


@click.command(short_help="Stop a running experiment, or one of its trials.")
@click.argument("directory", metavar="DIR")
@click.argument("trial", required=False)
def stop(directory: str, trial: str | None) -> None:
    """Stop a running experiment, which can be resumed, or end one of its trials."""
    folder = ExperimentFolder(directory)
    reader = JournalReader(folder)
    trial_id = None if trial is None else trial_in(reader.read_all().state, trial).trial_id
    if (driver := live_driver(folder)) is None:
        raise TuneError(f"{folder.path} is not running, so there is nothing to stop.")
    if trial_id and reader.state[trial_id].is_finished:
        raise TuneError(f"{trial_id} has already ended.")

    def is_over() -> bool:
        return live_driver(folder) is None or bool(trial_id and reader.read_all().state[trial_id].is_finished)

    deadline, request = time.monotonic() + _PATIENCE_S, os.path.join(folder.stop_requests, trial_id or "all")
    while not is_over():
        if time.monotonic() > deadline:
            raise TuneError(f"It was asked to stop, and has not yet. It is run by {driver}.")
        # Again and again, since a driver that is still starting clears its requests.
        try:
            with suppress(FileNotFoundError):
                os.close(os.open(request, os.O_CREAT | os.O_WRONLY, 0o666))
        except OSError as error:
            raise cannot_write(folder.path, error) from None
        time.sleep(_POLL_S)
    say(
        f"{trial_id} has ended."
        if trial_id
        else f"{folder.name} has stopped. To continue it, run it with --resume."
    )


@click.command(short_help="Save what can be saved of a damaged journal.")
@click.argument("directory", metavar="DIR")
@json_option
def repair(directory: str, as_json: bool) -> None:
    """Save all that can be saved of a damaged journal, and keep the original."""
    from tune.storage.repair import repair as repair_journal

    folder = ExperimentFolder(directory)
    try:
        done = repair_journal(folder, complain)
    except OSError as error:
        raise cannot_write(folder.path, error) from None
    kept = f"{counted(done.trials, 'trial')} and {counted(done.results, 'result')}"
    if as_json:
        print_json(
            {
                "trials": done.trials,
                "results": done.results,
                "dropped_lines": done.dropped_lines,
                "original": done.original,
            }
        )
    elif done.original is None:
        say(f"The journal is sound, with {kept}. Nothing was changed.")
    else:
        lines = ", ".join(map(str, done.dropped_lines[:_MOST_LINES_LISTED]))
        more = ", ..." * (len(done.dropped_lines) > _MOST_LINES_LISTED)
        dropped = f"dropped {counted(len(done.dropped_lines), 'damaged line')}" + (
            f" ({lines}{more})" if lines else ""
        )
        say(f"Kept {kept}, and {dropped}. The original is {done.original}.")
