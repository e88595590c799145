"""Hands the winner over, in a folder that needs neither the experiment nor tune."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Callable
from typing import Any

from tune.analysis.baseline_text import baseline_entry
from tune.analysis.verdict_text import cautions, in_words
from tune.core import events as ev
from tune.core.checkpoint import Checkpoint
from tune.core.errors import ConfigError, TuneError
from tune.core.result import ITERATION, Result
from tune.core.seeds import split_seed
from tune.core.trial import Trial
from tune.space.values import Opaque, flatten
from tune.views.best import checkpoint_of_best, nearest_checkpoint, why_gone
from tune.views.experiment import ExperimentView
from tune.views.text import json_ready


def hand_over(view: ExperimentView, out: str | os.PathLike[str], warn: Callable[[str], None]) -> str:
    """`out` must be new or empty, and appears whole or not at all. Returns its full path."""
    target = os.path.realpath(os.path.expanduser(out))
    if os.path.exists(target) and (not os.path.isdir(target) or os.listdir(target)):
        raise ConfigError(f"{target} is already in use. Export to a new folder, or an empty one.")
    if (trial := view.best) is None:
        raise TuneError(f"There is no best trial to export. {view.why_no_best}")
    if (point := nearest_checkpoint(view.state, trial)) and (gone := why_gone(view.state, point)):
        raise TuneError(f"Cannot export the best trial, {trial.trial_id}. {gone}")
    checkpoint = checkpoint_of_best(view.state, trial, warn)
    # The files describe the checkpoint's own step, which under PBT may have had another config.
    result = Result(checkpoint.metrics if checkpoint else trial.progress.scored)
    config = result.pop("config", trial.config)
    if objects := [key for key, value in flatten(config).items() if isinstance(value, Opaque)]:
        warn(f"JSON cannot hold {', '.join(objects)}, so config.json has names only.")
    files = {"config": config, "metrics": result, "provenance": _provenance(view, trial, result)}
    try:
        _write(target, files, checkpoint)
    except OSError as error:
        raise TuneError(f"Cannot export to {target}: {error.strerror or error}.") from None
    return target


def _write(target: str, files: dict[str, Any], checkpoint: Checkpoint | None) -> None:
    partial = f"{target}.{os.urandom(4).hex()}.partial"
    os.makedirs(partial)
    try:
        if checkpoint is not None:
            checkpoint.to_directory(os.path.join(partial, "checkpoint"))
        for name, content in files.items():
            with open(os.path.join(partial, f"{name}.json"), "w", encoding="utf-8") as file:
                file.write(json.dumps(json_ready(content), indent=2, ensure_ascii=False) + "\n")
        if os.path.isdir(target):  # It may be a mount point, or someone's working directory.
            for name in os.listdir(partial):
                shutil.move(os.path.join(partial, name), target)
        else:
            os.rename(partial, target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _provenance(view: ExperimentView, trial: Trial, result: Result) -> dict[str, Any]:
    run = _run_that_reported(view, trial, result)
    versions = dict(run.environment)
    about: dict[str, Any] = {
        "experiment": view.reader.folder.name,
        "trainable": run.settings.get("trainable"),
        "trial_id": trial.trial_id,
        "step": result[ITERATION],
        "metric": view.board.objective.metric,
        "mode": view.board.objective.mode,
        "seed": trial.seed,
        "split_seed": split_seed(run.seed, trial.role, trial.replicate),
        "experiment_seed": run.seed,
        "git_commit": versions.pop("git_commit", None),
        "versions": versions,
    }
    if (verdict := view.verdict) is not None:
        about["verdict"] = {
            "summary": " ".join([in_words(verdict), *cautions(verdict)]),
            "finalists": verdict.rows(),
        }
    about |= baseline_entry(view)
    if run.mutated:
        about["schedule"] = [
            {"step": stage.step, "config": stage.config}
            for stage in view.schedule(trial).stages
            if stage.step < result[ITERATION]
        ]
    return about


def _run_that_reported(view: ExperimentView, trial: Trial, result: Result) -> ev.RunStarted:
    """A later resume or confirmation may have had other code and libraries."""
    run = view.run
    for event, _ in view.events():
        if isinstance(event, ev.RunStarted):
            run = event
        elif isinstance(event, ev.Reported) and (event.trial_id, event.time) == (
            trial.trial_id,
            result["timestamp"],
        ):
            break
    return run
