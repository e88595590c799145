"""`tune logs`."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

import click

from tune.cli.lookup import trial_in
from tune.cli.output import complain, json_option, print_json
from tune.core.errors import ConfigError
from tune.storage.folder import ExperimentFolder
from tune.storage.lock import live_driver
from tune.storage.reader import JournalReader
from tune.views.text import printable
from tune.worker.program.output import as_displayed

_USUAL_FILES = ("output.log", "stdout", "stderr")
_FOLLOW_S = 0.25


class _Log:
    def __init__(self, path: str) -> None:
        self._path = path
        self._position = 0

    def new_lines(self, *, to_the_end: bool) -> Iterator[str]:
        """A last line without its end is left for later, unless nothing more is to come."""
        with suppress(FileNotFoundError), open(self._path, "rb") as file:
            file.seek(self._position)
            for line in file:
                if not (to_the_end or line.endswith(b"\n")):
                    return
                self._position += len(line)
                yield as_displayed(line.decode(errors="replace"))


@click.command()
@click.argument("directory", metavar="DIR")
@click.argument("trial")
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the trial ends.")
@click.option("--tail", "-n", type=click.IntRange(min=0), metavar="N", help="Only the last N lines.")
@json_option
def logs(directory: str, trial: str, follow: bool, tail: int | None, as_json: bool) -> None:
    """Print what a trial printed, and its error. TRIAL is an id, a number or a name."""
    if follow and as_json:
        raise ConfigError("Give --follow or --json, not both.")
    reader = JournalReader(ExperimentFolder(directory)).read_all()
    chosen = trial_in(reader.state, trial)
    own_names = reader.state.run and reader.state.run.settings.get("log_to_file")
    names = dict.fromkeys([*_USUAL_FILES, *(own_names if isinstance(own_names, list | tuple) else ())])
    paths = [os.path.join(chosen.path, name) for name in names]
    files = [_Log(path) for path in paths]
    lines = []
    while True:
        goes_on = follow and live_driver(reader.folder) is not None
        chosen = reader.read_all().state[chosen.trial_id]
        goes_on = goes_on and not chosen.is_finished
        new = (line for file in files for line in file.new_lines(to_the_end=not goes_on))
        for line in new if tail is None else deque(new, maxlen=tail):
            if as_json:
                lines.append(line)
            else:
                click.echo(printable(line))
        if not goes_on:
            break
        tail = None
        time.sleep(_FOLLOW_S)
    if as_json:
        print_json(
            {
                "trial_id": chosen.trial_id,
                "output": "".join(f"{line}\n" for line in lines),
                "error": chosen.error,
            }
        )
    elif chosen.error:
        click.echo(printable(chosen.error))
    elif not any(map(os.path.isfile, paths)):
        why = (
            "It has not started." if not chosen.attempt else "log_to_file or loggers sent it to the terminal."
        )
        complain(f"{chosen.trial_id} has no saved output. {why}")
