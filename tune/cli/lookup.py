"""Finds the experiment and the trial that a command names."""

from __future__ import annotations

import os

import click

from tune.core.errors import ConfigError, near_miss_hint
from tune.core.state import ExperimentState, trial_id_for
from tune.core.trial import Trial
from tune.storage.files import StorageError
from tune.storage.folder import ExperimentFolder, existing_folder

DEFAULT_STORAGE = "tune_results"


def _experiment_at(ctx: click.Context, _: click.Parameter, directory: str) -> ExperimentFolder | None:
    """By its folder, or by its name in ./tune_results."""
    if ctx.resilient_parsing:  # The shell is completing a word.
        return None
    stored = ExperimentFolder(os.path.join(DEFAULT_STORAGE, directory))
    is_unknown = os.sep not in directory and not os.path.exists(directory) and os.path.isdir(DEFAULT_STORAGE)
    is_name = not os.path.isfile(ExperimentFolder(directory).journal) and (
        is_unknown or os.path.isfile(stored.journal)
    )
    try:
        return existing_folder(stored.path if is_name else directory)
    except StorageError as error:
        raise ConfigError(str(error)) from None


folder_argument = click.argument("folder", metavar="DIR", callback=_experiment_at)


def trial_in(state: ExperimentState, word: str) -> Trial:
    """By its id, its number, its name or its folder."""
    trial_id = trial_id_for(int(word)) if word.isdecimal() and len(word) < 20 else word
    if trial_id in state:
        return state[trial_id]
    for trial in state.trials:
        if word == trial.name or os.path.basename(os.path.normpath(word)) == trial.folder:
            return trial
    if not state.trials:
        raise ConfigError(f"There is no trial {word!r}: {state.path} has none yet.")
    hint = near_miss_hint(word, [trial.name for trial in state.trials[:1000] if trial.name != trial.trial_id])
    raise ConfigError(
        f"There is no trial {word!r}. They go from {state.trials[0].trial_id} to {state.trials[-1].trial_id}."
        + hint
    )
