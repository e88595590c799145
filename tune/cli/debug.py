"""`tune debug`."""

from __future__ import annotations

import click

from tune.cli.lookup import trial_in
from tune.storage.folder import ExperimentFolder


@click.command()
@click.argument("directory", metavar="DIR")
@click.argument("trial")
@click.option("--from-start", is_flag=True, help="Start afresh, not from its last checkpoint.")
def debug(directory: str, trial: str, from_start: bool) -> None:
    """Run a trial again in this process, and open pdb where it fails.

    It has its config, its seed and its last checkpoint, and the experiment is left untouched. This loads the
    stored trainable, so use it only on experiments that you trust.
    """
    from tune.cli.rerun import rerun
    from tune.spec.stored import load_stored
    from tune.storage.objects import ObjectStore
    from tune.storage.reader import JournalReader

    folder = ExperimentFolder(directory)
    trial_id = trial_in(JournalReader(folder).read_all().state, trial).trial_id
    stored = load_stored(folder)  # First, because objects in configs need its modules.
    state = JournalReader(folder, ObjectStore(folder.objects).load).read_all().state
    raise SystemExit(rerun(stored, state, state[trial_id], from_start=from_start))
