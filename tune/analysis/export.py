"""Hands the winner over, in a folder that needs neither the experiment nor tune."""

from __future__ import annotations

import json
import os
import shutil
import uuid
import warnings
from typing import Any

from tune.analysis.best import nearest_checkpoint, why_gone
from tune.analysis.experiment import ExperimentAnalysis
from tune.analysis.verdict_text import cautions, in_words
from tune.core import events as ev
from tune.core.checkpoint import Checkpoint
from tune.core.errors import ConfigError, TuneError
from tune.core.result import ITERATION, Result
from tune.core.trial import Trial
from tune.space.values import Opaque, flatten
from tune.views.history import events_so_far, schedule_of
from tune.views.text import json_ready


def export_best(analysis: ExperimentAnalysis, out: str | os.PathLike[str]) -> str:
    """`out` must be new or empty, and appears whole or not at all. Returns its full path."""
    target = os.path.realpath(os.path.expanduser(out))
    if os.path.exists(target) and (not os.path.isdir(target) or os.listdir(target)):
        raise ConfigError(f"{target} is already in use. Export to a new folder, or an empty one.")
    trial, why_none = analysis._best()
    if trial is None:
        raise TuneError(f"There is no best trial to export. {why_none}")
    point = nearest_checkpoint(analysis._state, trial, Result(analysis.best_result or {}))
    if point is not None and (gone := why_gone(analysis._state, point)):
        raise TuneError(f"Cannot export the best trial, {trial.trial_id}. {gone}")
    checkpoint = analysis.best_checkpoint
    # The files describe the checkpoint's own step, which under PBT may have had another config.
    result = Result(checkpoint.metrics if checkpoint else analysis.best_result or {})
    config = result.pop("config", trial.config)
    if objects := [key for key, value in flatten(config).items() if isinstance(value, Opaque)]:
        warnings.warn(f"JSON cannot hold {', '.join(objects)}, so config.json has names only.", stacklevel=2)
    files = {"config": config, "metrics": result, "provenance": _provenance(analysis, trial, result)}
    try:
        _write(target, files, checkpoint)
    except OSError as error:
        raise TuneError(f"Cannot export to {target}: {error.strerror or error}.") from None
    return target


def _write(target: str, files: dict[str, Any], checkpoint: Checkpoint | None) -> None:
    partial = f"{target}.{uuid.uuid4().hex[:8]}.partial"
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


def _provenance(analysis: ExperimentAnalysis, trial: Trial, result: Result) -> dict[str, Any]:
    run, objective = _run_that_reported(analysis, trial, result), analysis._objective(None, None)
    versions = dict(run.environment)
    about: dict[str, Any] = {
        "experiment": os.path.basename(analysis.experiment_path),
        "trainable": run.settings.get("trainable"),
        "trial_id": trial.trial_id,
        "step": result[ITERATION],
        "metric": objective.metric,
        "mode": objective.mode,
        "seed": trial.seed,
        "experiment_seed": run.seed,
        "git_commit": versions.pop("git_commit", None),
        "versions": versions,
    }
    if (verdict := analysis._verdict) is not None and verdict.objective == objective:
        words = " ".join([in_words(verdict), *cautions(verdict)])
        about["verdict"] = {"summary": words, "finalists": verdict.rows()}
    if run.mutated:
        stages = schedule_of(analysis._reader, trial).stages
        about["schedule"] = [
            {"step": stage.step, "config": stage.config} for stage in stages if stage.step < result[ITERATION]
        ]
    return about


def _run_that_reported(analysis: ExperimentAnalysis, trial: Trial, result: Result) -> ev.RunStarted:
    """A later resume or confirmation may have had other code and libraries."""
    run, wanted = None, (trial.trial_id, result["timestamp"])
    for event, _ in events_so_far(analysis._reader):
        if isinstance(event, ev.RunStarted):
            run = event
        elif isinstance(event, ev.Reported) and (event.trial_id, event.time) == wanted:
            break
    assert run is not None
    return run
