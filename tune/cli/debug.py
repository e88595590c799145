"""`tune debug`."""

from __future__ import annotations

import contextlib
import os

import click

from tune.cli.lookup import trial_in
from tune.cli.output import say
from tune.storage.folder import ExperimentFolder


@click.command()
@click.argument("directory", metavar="DIR")
@click.argument("trial")
@click.option("--from-start", is_flag=True, help="Start afresh, not from its last checkpoint.")
@click.option(
    "--as-it-ran", is_flag=True, help="Use your modules as they were in the run, not as they are now."
)
def debug(directory: str, trial: str, from_start: bool, as_it_ran: bool) -> None:
    """Run a trial again in this process, and open pdb where it fails.

    It has its config, its seed and its last checkpoint, and the experiment is left untouched. This loads the
    stored trainable, so use it only on experiments that you trust.
    """
    from tune.cli.rerun import rerun
    from tune.shipping.context import read_context
    from tune.shipping.log_setup import restore
    from tune.shipping.stored import load_stored, modules_as_they_ran
    from tune.storage.objects import ObjectStore
    from tune.storage.reader import JournalReader

    folder = ExperimentFolder(directory)
    trial_id = trial_in(JournalReader(folder).read_all().state, trial).trial_id
    context = read_context(folder.bundle)
    if not as_it_ran and (edited := context.sources.edited()):
        names = ", ".join(map(os.path.relpath, edited))
        say(f"Edited since the run, and used as edited: {names}. For the run's own code, add --as-it-ran.")
    with modules_as_they_ran(folder) if as_it_ran else contextlib.nullcontext():
        stored = load_stored(folder)  # First, because objects in configs need its modules.
        restore(context.logging)
        state = JournalReader(folder, ObjectStore(folder.objects).load).read_all().state
        raise SystemExit(rerun(stored, state, state[trial_id], from_start=from_start))
