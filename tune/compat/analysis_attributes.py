"""The older attributes of `ExperimentAnalysis`."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tune.compat.attributes import add_attributes
from tune.compat.notices import refuse_filesystem, warn_of_no_effect
from tune.compat.runtime import local_path
from tune.core.errors import ConfigError, did_you_mean
from tune.space.values import flatten

if TYPE_CHECKING:
    from tune.analysis.experiment import ExperimentAnalysis
    from tune.core.checkpoint import Checkpoint
    from tune.core.trial import Trial


def extend_analysis(module: ModuleType) -> None:
    cls = module.ExperimentAnalysis
    add_attributes(
        cls,
        get_best_logdir=_get_best_logdir,
        best_logdir=property(_get_best_logdir),
        best_path=property(_get_best_logdir),
        best_dataframe=property(_best_dataframe),
        best_result_df=property(_best_result_df),
        results=property(lambda analysis: {trial.trial_id: trial.last_result for trial in analysis.trials}),
        get_all_configs=_get_all_configs,
        get_last_checkpoint=_get_last_checkpoint,
        get_trial_checkpoints_paths=_get_trial_checkpoints_paths,
        fetch_trial_dataframes=lambda analysis: {
            trial.path: analysis.trial_dataframes[trial.trial_id] for trial in analysis.trials
        },
    )
    cls.__init__ = _also_taking_rays_keywords(cls.__init__)
    cls.trial_dataframes.func = _also_by_folder(cls.trial_dataframes.func)
    cls.get_best_checkpoint = _also_taking_folder(cls.get_best_checkpoint)
    cls.get_best_trial = _also_taking_nan_filter(cls.get_best_trial)


class ByTrial(dict[str, Any]):
    """A value for each trial, by its id. Its folder finds it too, as in older versions of Ray."""

    def __init__(self, trials: Sequence[Trial], value_of: Callable[[Trial], Any]) -> None:
        super().__init__({trial.trial_id: value_of(trial) for trial in trials})
        self._ids = {trial.path: trial.trial_id for trial in trials}

    def __missing__(self, folder: str) -> Any:
        return self[self._ids[folder]]


def trial_named(trials: Sequence[Trial], trial: Any) -> Trial:
    """The one that a snapshot, an id or a folder stands for."""
    name = os.fspath(trial) if isinstance(trial, os.PathLike) else getattr(trial, "trial_id", trial)
    for each in trials:
        if name == each.trial_id or (os.sep in str(name) and name == each.path):
            return each
    known = [each.trial_id for each in trials[:1000]]
    raise ConfigError(f"There is no trial {name!r}.{did_you_mean(name, known)}")


def _get_best_logdir(analysis: ExperimentAnalysis, *arguments: Any, **keywords: Any) -> str | None:
    trial = analysis.get_best_trial(*arguments, **keywords)
    return None if trial is None else trial.path


def _best_dataframe(analysis: ExperimentAnalysis) -> Any:
    trial = analysis.best_trial
    return None if trial is None else analysis.trial_dataframes[trial.trial_id]


def _best_result_df(analysis: ExperimentAnalysis) -> Any:
    trial = analysis.best_trial
    return None if trial is None else analysis.results_df.loc[[trial.trial_id]]


def _get_all_configs(analysis: ExperimentAnalysis, prefix: bool = False) -> dict[str, dict[str, Any]]:
    return {
        trial.path: flatten(trial.config, "config/") if prefix else trial.config for trial in analysis.trials
    }


def _get_last_checkpoint(
    analysis: ExperimentAnalysis, trial: Any = None, metric: str | None = None, mode: str | None = None
) -> Checkpoint | None:
    """The trial's latest checkpoint. Without a trial, that of the best by `metric` and `mode`."""
    if trial is not None:
        return trial_named(analysis.trials, trial).checkpoint
    if metric is None and analysis.default_metric is None:
        metric, mode = "training_iteration", "max"
    best = analysis.get_best_trial(metric, mode)
    return None if best is None else best.checkpoint


def _get_trial_checkpoints_paths(
    analysis: ExperimentAnalysis, trial: Any, metric: str | None = None
) -> list[tuple[str, Any]]:
    from tune.compat.histories import kept_checkpoints

    metric = metric or analysis.default_metric or "training_iteration"
    kept = kept_checkpoints(trial_named(analysis.trials, trial))
    return [(checkpoint.path, checkpoint.metrics.get(metric)) for checkpoint in kept]


def _also_taking_rays_keywords(initialise: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialise)
    def wrapper(analysis: ExperimentAnalysis, *arguments: Any, **keywords: Any) -> None:
        refuse_filesystem(keywords.pop("storage_filesystem", None))
        names = ("experiment_checkpoint_path", "experiment_dir")
        paths = [keywords.pop(name) for name in names if name in keywords]
        initialise(analysis, *map(local_path, [*paths, *arguments]), **keywords)

    return wrapper


def _also_by_folder(trial_dataframes: Callable[..., Any]) -> Callable[..., Any]:
    def frames_of(analysis: ExperimentAnalysis) -> ByTrial:
        frames = trial_dataframes(analysis)
        return ByTrial(analysis.trials, lambda trial: frames[trial.trial_id])

    return frames_of


def _also_taking_folder(get_best_checkpoint: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(get_best_checkpoint)
    def wrapper(
        analysis: ExperimentAnalysis,
        trial: Any = None,
        *more: Any,
        return_path: bool = False,
        **keywords: Any,
    ) -> Any:
        chosen = None if trial is None else trial_named(analysis.trials, trial)
        checkpoint = get_best_checkpoint(analysis, chosen, *more, **keywords)
        return checkpoint.path if checkpoint and return_path else checkpoint

    return wrapper


def _also_taking_nan_filter(get_best_trial: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(get_best_trial)
    def wrapper(*arguments: Any, filter_nan_and_inf: bool = True, **keywords: Any) -> Any:
        if not filter_nan_and_inf:
            warn_of_no_effect("get_best_trial", "filter_nan_and_inf", "NaN always ranks last")
        return get_best_trial(*arguments, **keywords)

    return wrapper
