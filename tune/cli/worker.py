"""`tune worker`."""

from __future__ import annotations

import gc
import math
import os
import sys
from typing import TYPE_CHECKING

import click

from tune.cli.output import complain, set_option
from tune.core.answers import RefusedError
from tune.core.commands import LONGEST_TERM_S
from tune.core.errors import ConfigError, first_few, near_miss_hint
from tune.core.garbage import rarely_collecting

if TYPE_CHECKING:
    from tune.specfile.experiments import Reading
    from tune.specfile.options import Described

_LEASE_S = 60.0
_MOST_NAMED = 10


@click.command()
@click.argument("file")
@click.option(
    "--server", required=True, metavar="URL", help="What `tune serve` printed. Its token goes in TUNE_TOKEN."
)
@click.option(
    "--count", type=click.IntRange(min=1), metavar="N", help="Take at most this many trials, then exit."
)
@click.option("--experiment", "chosen", metavar="NAME", help="Which one, if the file has several.")
@set_option
@click.option(
    "--on-change",
    type=click.Choice(["refuse", "keep"]),
    help="If the source is not the experiment's: refuse, or make it so and keep the scores.",
)
@click.option(
    "--lease",
    "lease_s",
    type=click.FloatRange(1, LONGEST_TERM_S),
    default=_LEASE_S,
    metavar="SECONDS",
    help=f"How long the worker may be silent before its trials go to others. By default {_LEASE_S:g}.",
)
def worker(
    file: str,
    server: str,
    count: int | None,
    chosen: str | None,
    assignments: tuple[str, ...],
    on_change: str | None,
    lease_s: float,
) -> None:
    """Run trials of an experiment file for a server, until its search is over.

    It creates the experiment there, or joins it. Ctrl-C hands the worker's trials back to others.
    """
    with rarely_collecting():
        from tune.api import checked_spec
        from tune.service.client import ServerLink
        from tune.service.protocol import TOKEN_VARIABLE
        from tune.service.worker.joining import Joining, briefing_on
        from tune.specfile.experiments import read_file
        from tune.specfile.overrides import parse_override

        gc.freeze()  # As in `tune run`.

    if math.isnan(lease_s):
        raise ConfigError("--lease must be a number of seconds.")
    token = os.environ.pop(TOKEN_VARIABLE, "")  # Before the user's code is loaded, or any process started.
    sys.argv[1:] = ["worker", file]  # Trials are given these.
    overrides = [parse_override(f"on_change={on_change}", f"--on-change {on_change}")] if on_change else []
    reading = read_file(file, [*overrides, *map(parse_override, assignments)], notify=complain)
    reading.mistakes.raise_if_any()
    experiment = _one_of(reading, chosen, file)
    link = ServerLink(server, token, experiment.name, patience_s=math.inf)
    found = briefing_on(link)
    with experiment.checked(reading.mistakes):
        joining = Joining(checked_spec(experiment.trainable, experiment.options), experiment.options, found)
    reading.mistakes.raise_if_any()
    try:
        joining.work(link, count=count, term_s=lease_s)
    except RefusedError as error:
        if error.fault == "options":
            raise ConfigError(
                f"{file}: {error} For the name, pass --set name=NAME. To give the experiment this file's "
                "options, use `tune create` with --update and --server."
            ) from None
        if error.fault != "source":
            raise
        raise ConfigError(f"{file}: {error} {joining.way_out}") from None


def _one_of(reading: Reading, chosen: str | None, file: str) -> Described:
    names = [each.name for each in reading.experiments]
    if chosen in names or (chosen is None and len(names) == 1):
        return reading.experiments[names.index(chosen) if chosen else 0]
    listed = first_few(names, _MOST_NAMED)
    if chosen is None:
        raise ConfigError(f"{file} has several experiments: {listed}. Choose one with --experiment NAME.")
    raise ConfigError(
        f"{file} has no experiment {chosen!r}.{near_miss_hint(chosen, names) or f' It has: {listed}.'}"
    )
