"""The older attributes of `ExperimentAnalysis`."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tune.compat.attributes import add_attributes
from tune.compat.notices import assumed_mode, warn_of_no_effect
from tune.compat.runtime import is_launched, local_path
from tune.core.errors import ConfigError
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
    if is_launched():
        cls.get_best_trial = _maximising_by_default(cls.get_best_trial)


def kept_checkpoints(analysis: ExperimentAnalysis, trial: Trial) -> list[Checkpoint]:
    return [point.under(analysis.experiment_path) for point in analysis._own_checkpoints(trial)]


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
    analysis: ExperimentAnalysis, trial: Any = None, metric: str = "training_iteration", mode: str = "max"
) -> Checkpoint | None:
    if trial is None:
        trial = analysis.best_trial if analysis.default_metric else analysis.get_best_trial(metric, mode)
    return trial and analysis.get_best_checkpoint(trial, metric, mode)


def _get_trial_checkpoints_paths(
    analysis: ExperimentAnalysis, trial: Any, metric: str | None = None
) -> list[tuple[str, Any]]:
    metric = metric or analysis.default_metric or "training_iteration"
    kept = kept_checkpoints(analysis, analysis._trial(_by_folder(analysis, trial)))
    return [(checkpoint.path, checkpoint.metrics.get(metric)) for checkpoint in kept]


def _by_folder(analysis: ExperimentAnalysis, trial: Any) -> Any:
    """Older calls name a trial by its folder."""
    if not isinstance(trial, str | os.PathLike):
        return trial
    return next((each for each in analysis.trials if each.path == os.fspath(trial)), trial)


class _FramesByTrial(dict[str, Any]):
    ids_by_folder: dict[str, str]

    def __missing__(self, key: str) -> Any:
        return self[self.ids_by_folder[key]]


def _also_taking_rays_keywords(initialise: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(initialise)
    def wrapper(analysis: ExperimentAnalysis, *arguments: Any, **keywords: Any) -> None:
        names = ("experiment_checkpoint_path", "experiment_dir")
        paths = [keywords.pop(name) for name in names if name in keywords]
        initialise(analysis, *map(local_path, [*paths, *arguments]), **keywords)

    return wrapper


def _also_by_folder(trial_dataframes: Callable[..., Any]) -> Callable[..., Any]:
    def frames_of(analysis: ExperimentAnalysis) -> _FramesByTrial:
        frames = _FramesByTrial(trial_dataframes(analysis))
        frames.ids_by_folder = {trial.path: trial.trial_id for trial in analysis.trials}
        return frames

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
        checkpoint = get_best_checkpoint(analysis, _by_folder(analysis, trial), *more, **keywords)
        return checkpoint.path if checkpoint and return_path else checkpoint

    return wrapper


def _also_taking_nan_filter(get_best_trial: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(get_best_trial)
    def wrapper(*arguments: Any, filter_nan_and_inf: bool = True, **keywords: Any) -> Any:
        if not filter_nan_and_inf:
            warn_of_no_effect("get_best_trial", "filter_nan_and_inf", "NaN always ranks last")
        return get_best_trial(*arguments, **keywords)

    return wrapper


def _maximising_by_default(get_best_trial: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(get_best_trial)
    def wrapper(
        analysis: ExperimentAnalysis, metric: Any = None, mode: Any = None, *more: Any, **keywords: Any
    ) -> Any:
        if metric and not mode:
            try:
                analysis._objective(metric, None)
            except ConfigError:
                mode = assumed_mode(metric)
        return get_best_trial(analysis, metric, mode, *more, **keywords)

    return wrapper
