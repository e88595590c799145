"""The older attributes of analyses, checkpoints and searchers. Each class names its own, with `in_compat`."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tune.compat.notices import refuse, warn_once
from tune.core.checkpoint import Checkpoint
from tune.core.errors import ConfigError, did_you_mean
from tune.core.trial import Trial
from tune.space.values import flatten
from tune.storage.files import write_atomically
from tune.worker.trainable import returned_path

_METADATA_FILE = ".metadata.json"
_LEARNS_FROM_THE_FOLDER = "A searcher learns from the experiment's folder: run again with resume=True."


def trial_named(trials: Sequence[Trial], trial: Any) -> Trial:
    """The one that a snapshot, an id or a folder stands for."""
    name = os.fspath(trial) if isinstance(trial, os.PathLike) else getattr(trial, "trial_id", trial)
    for each in trials:
        if name == each.trial_id or (os.sep in str(name) and name == each.path):
            return each
    known = [each.trial_id for each in trials[:1000]]
    raise ConfigError(f"There is no trial {name!r}.{did_you_mean(name, known)}")


def kept_checkpoints(analysis: Any, trial: Trial) -> list[Checkpoint]:
    """The trial's own, oldest first."""
    points = analysis.view.state.checkpoints(trial.trial_id)
    return [point.under(trial.experiment_path) for point in points if not point.borrowed]


def get_best_logdir(analysis: Any, *arguments: Any, **keywords: Any) -> Any:
    """The folder of `get_best_trial`, whose arguments it takes."""
    trial = analysis.get_best_trial(*arguments, **keywords)
    return trial and trial.path


def best_dataframe(analysis: Any) -> Any:
    """The best trial's results."""
    trial = analysis.best_trial
    return trial and analysis.trial_dataframes[trial.trial_id]


def best_result_df(analysis: Any) -> Any:
    """The best trial's row of `results_df`."""
    trial = analysis.best_trial
    return trial and analysis.results_df.loc[[trial.trial_id]]


def last_results(analysis: Any) -> dict[str, dict[str, Any]]:
    """Each trial's last result, by trial id."""
    return {trial.trial_id: trial.last_result for trial in analysis.trials}


def fetch_trial_dataframes(analysis: Any) -> dict[str, Any]:
    """`trial_dataframes`, by folder."""
    return {trial.path: analysis.trial_dataframes[trial.trial_id] for trial in analysis.trials}


def get_all_configs(analysis: Any, prefix: bool = False) -> dict[str, dict[str, Any]]:
    """By folder. With `prefix` they are flat, and their keys begin with `config/`."""
    return {
        trial.path: flatten(trial.config, "config/") if prefix else trial.config for trial in analysis.trials
    }


def get_last_checkpoint(
    analysis: Any, trial: Any = None, metric: str | None = None, mode: str | None = None
) -> Any:
    """The trial's latest checkpoint. Without a trial, that of the best by `metric` and `mode`."""
    if trial is not None:
        return trial_named(analysis.trials, trial).checkpoint
    has_metric = metric or analysis.default_metric
    best = analysis.get_best_trial(*(metric, mode) if has_metric else ("training_iteration", "max"))
    return best and best.checkpoint


def get_trial_checkpoints_paths(
    analysis: Any, trial: Any, metric: str | None = None
) -> list[tuple[str, Any]]:
    """The folders of a trial's kept checkpoints, oldest first, each with its value of the metric."""
    metric = metric or analysis.default_metric or "training_iteration"
    kept = kept_checkpoints(analysis, trial_named(analysis.trials, trial))
    return [(checkpoint.path, checkpoint.metrics.get(metric)) for checkpoint in kept]


def saved_path(checkpoint: Checkpoint) -> str:
    """The path that a class's `save_checkpoint` returned, or else the folder."""
    return returned_path(checkpoint.path)


def get_metadata(checkpoint: Checkpoint) -> dict[str, Any]:
    """What `set_metadata` stored, or an empty dict."""
    file = Path(checkpoint, _METADATA_FILE)
    return dict(json.loads(file.read_bytes())) if file.exists() else {}


def set_metadata(checkpoint: Checkpoint, metadata: dict[str, Any]) -> None:
    """Stores it as a new file, because a clone's checkpoint has links to its donor's."""
    write_atomically(os.path.join(checkpoint.path, _METADATA_FILE), json.dumps(metadata).encode())


def update_metadata(checkpoint: Checkpoint, metadata: dict[str, Any]) -> None:
    """Adds to what is stored, key by key."""
    set_metadata(checkpoint, get_metadata(checkpoint) | metadata)


def save_searcher(searcher: Any, checkpoint_path: Any) -> None:
    """Only warns. Scripts call this after a long run, which an error would spoil."""
    warn_once(f"{type(searcher).__name__}.save writes nothing in tune. {_LEARNS_FROM_THE_FOLDER}")


def restore_searcher(searcher: Any, *_: Any, **__: Any) -> None:
    """Raises, since the search would start from nothing."""
    refuse(f"saved states for {type(searcher).__name__} to restore", _LEARNS_FROM_THE_FOLDER)
