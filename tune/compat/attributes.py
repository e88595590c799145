"""The older attributes of trials and of a trial's context.

These run while the extended module is still being imported, so this file imports nothing of ours at its top.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tune.core.trial import Trial


def add_attributes(cls: type, **attributes: Any) -> None:
    """Today's attribute wins, if there is one of the same name."""
    for name, value in attributes.items():
        if not hasattr(cls, name):
            setattr(cls, name, value)


def extend_trial(module: ModuleType) -> None:
    folder = property(lambda trial: trial.path)
    add_attributes(
        module.Trial,
        logdir=folder,
        local_path=folder,
        local_dir=property(lambda trial: trial.experiment_path),
        relative_logdir=property(lambda trial: trial.folder),
        error_file=property(lambda trial: trial.error and os.path.join(trial.path, "error.txt")),
        trainable_name=property(_trainable_name),
        evaluated_params=property(_evaluated_params),
        experiment_tag=property(_experiment_tag),
        metric_analysis=property(_metric_analysis),
        has_checkpoint=lambda trial: trial.saved is not None,
        **module.Status.__members__,
    )


def _first_run(trial: Trial) -> Any:
    from tune.storage.folder import ExperimentFolder
    from tune.storage.reader import first_run

    return first_run(ExperimentFolder(trial.experiment_path))


def _trainable_name(trial: Trial) -> str:
    return str(_first_run(trial).settings["trainable"])


def _evaluated_params(trial: Trial) -> dict[str, Any]:
    from tune.core.result import lookup
    from tune.space.tree import domains_in, path_name

    searched = (path_name(path) for path, _ in domains_in(_first_run(trial).space))
    return {name: lookup(trial.config, name) for name in searched}


def _experiment_tag(trial: Trial) -> str:
    from tune.space.values import label

    values = ",".join(
        f"{name}={f'{value:.4g}' if isinstance(value, float) else label(value)}"
        for name, value in sorted(_evaluated_params(trial).items())
    )
    return f"{trial.number}_{values}" if values else str(trial.number)


def _metric_analysis(trial: Trial) -> dict[str, dict[str, float]]:
    from tune.compat.histories import metric_analysis, results_so_far

    return metric_analysis(results_so_far(trial))


def extend_context(module: ModuleType) -> None:
    add_attributes(
        module.TrialContext,
        get_trial_id=lambda context: context.trial_id,
        get_trial_name=lambda context: context.trial_name,
        get_trial_dir=lambda context: context.trial_dir,
        get_experiment_name=lambda context: context.experiment_name,
        get_trial_resources=lambda context: as_placement_group(context.resources),
        # A trial is one process, which Ray Train would call the only worker.
        **dict.fromkeys(("get_world_rank", "get_local_rank", "get_node_rank"), lambda _: 0),
        **dict.fromkeys(("get_world_size", "get_local_world_size"), lambda _: 1),
    )


def as_placement_group(resources: Mapping[str, float]) -> Any:
    from tune.compat.resources import PlacementGroupFactory

    return PlacementGroupFactory([resources])
