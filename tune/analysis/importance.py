"""Which parameters mattered."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from tune.analysis.axes import Array, Axis, axes_of
from tune.analysis.thinning import thinning_of
from tune.core.errors import ConfigError
from tune.core.ranking import Objective
from tune.core.standings import by_config
from tune.core.trial import STOPPED_EARLY, Status, Trial
from tune.models.crossing import Course
from tune.models.trend import earned_ranks
from tune.space.paths import has_path
from tune.space.space import Space
from tune.views.best import no_number_for
from tune.views.experiment import ExperimentView
from tune.views.text import counted
from tune.views.timeline import Curve

if TYPE_CHECKING:
    import pandas

_LEAST_TO_FIT = 5
_LEAST_TO_TRUST = 20
_LEAST_PER_PARAMETER = 3
_LEAST_R2 = 0.25
_MOST_CONFIGS = 400
_GRID = 33
_DEVIATIONS = 3.0
_PER_CROWDING = 6.0
_SLACK = 0.6
"""These three widen the intervals. Two of the model's deviations hold the truth only 85% of the time, as
no real loss comes from its prior. They hold less still where a search has left the poor regions to be
guessed. The slack is for the error in ranks that come from few configs. All were chosen on the problems
of benchmarks/random_problems.py."""


@dataclass(frozen=True)
class RankedConfigs:
    """The configs of a search, placed in the space and ranked by one objective."""

    axes: list[Axis]
    trials: list[Trial]
    """One for each config that has a score."""
    merits: Array
    """Each config's rank, from 0 for the worst to 1 for the best."""
    is_inside: list[bool]
    """Whether it lies in the present space."""
    omits_baseline: bool = False
    """Whether a baseline was left out, because it has no place on the axes."""
    early_ranks_mislead: bool = False
    """If so, these are only the configs that finished."""


@dataclass
class Importance:
    """Each parameter's share in the variation of the configs' ranks, and its effect on them."""

    axes: list[Axis]
    shares: Array
    """A row for each axis: its share, and the ends of its interval. NaN if no model was fitted."""
    effects: list[tuple[Array, Array]] = field(default_factory=list)
    """For each axis, places along it, and rows of the mean merit there and the ends of its interval."""
    used: int = 0
    held_out_r2: float = math.nan
    doubts: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        """Why the shares may be wrong, then what they leave out."""
        return [*self.doubts, *self.remarks]

    def frame(self) -> pandas.DataFrame:
        """What `ExperimentAnalysis.importance` returns."""
        import pandas

        index = pandas.Index([axis.name for axis in self.axes], name="parameter")
        frame = pandas.DataFrame(self.shares, index, ["importance", "low", "high"])
        frame = frame.sort_values("importance", ascending=False, kind="stable")
        frame.attrs.update(trials=self.used, held_out_r2=self.held_out_r2, reliable=not self.doubts)
        return frame


def ranked_configs(view: ExperimentView, objective: Objective) -> RankedConfigs:
    """Without failed trials, nor stopped ones if curves cross. Raises ConfigError if none has a score."""
    curves = view.timeline.curves[objective.metric]
    scored = [
        trial
        for trial in view.state.trials
        if trial.role == "search" and trial.status is not Status.ERROR and curves[trial.trial_id].values
    ]
    if not scored:
        raise ConfigError(no_number_for(objective.metric, view.state.trials))
    space = Space(view.run.space)
    outside = {each for each in scored if each.is_baseline and space.lacking(space.encode(each.config))}
    if not (scored := [trial for trial in scored if trial not in outside]):
        raise ConfigError("Only the baseline has a score, and it lies outside the ranges. Raise num_samples.")
    thinning = thinning_of(view, objective)
    finished = [trial for trial in scored if trial.is_trained_in_full]
    early_ranks_mislead = bool(finished and thinning and thinning.crossing)
    if early_ranks_mislead:
        scored = finished
    ranks = earned_ranks([_course(trial, curves[trial.trial_id], objective) for trial in scored])
    by_trial = dict(zip(scored, 1 - ranks, strict=True))
    groups = list(by_config(scored).values())
    merits = np.array([np.mean([by_trial[trial] for trial in group]) for group in groups])
    axes, is_complete = axes_of(view.state, [group[0].config for group in groups])
    is_inside = [
        complete or _lacks_only_unused(group[0], space)
        for complete, group in zip(is_complete, groups, strict=True)
    ]
    return RankedConfigs(
        axes, [group[0] for group in groups], merits, is_inside, bool(outside), early_ranks_mislead
    )


def _lacks_only_unused(trial: Trial, space: Space) -> bool:
    """A trial from elsewhere may have had no use for a parameter. One from here ran before it was added."""
    lacking = space.lacking(space.encode(trial.config))
    return trial.origin == "added" and not any(has_path(trial.config, item.path) for item in lacking)


def importance_of(view: ExperimentView, objective: Objective, configs: RankedConfigs) -> Importance:
    """Raises ConfigError if no parameter varies, or if a scheduler changed them."""
    if view.run.mutated:
        raise ConfigError(
            "Importance compares fixed configs, and this run's scheduler changed them as they trained. "
            "See pbt_schedule(), or run a search with fixed configs."
        )
    if not configs.axes:
        raise ConfigError("The config has no parameters that vary, so there is nothing to compare.")
    found = Importance(configs.axes, np.full((len(configs.axes), 3), math.nan))
    rows = np.flatnonzero(configs.is_inside)
    if left_out := len(configs.merits) - len(rows):
        found.remarks.append(
            f"Importance leaves out {counted(left_out, 'config')} outside the present space."
        )
    if len(rows) > _MOST_CONFIGS:
        rows = np.random.default_rng(0).choice(rows, _MOST_CONFIGS, replace=False)
    found.used = len(rows)
    enough = max(_LEAST_TO_TRUST, _LEAST_PER_PARAMETER * len(configs.axes))
    if configs.early_ranks_mislead:
        found.doubts.append(
            "Early ranks did not predict later ones, so the scores of stopped trials say nothing about what "
            f"mattered. That leaves the {counted(len(rows), 'config')} that the scheduler let finish, "
            f"{'too few to go by' if len(rows) < enough else 'which are no fair sample'}. "
            "To learn what matters, run a search without a scheduler."
        )
        if len(rows) < enough:
            return found
    elif len(rows) < enough:
        found.doubts.append(
            f"Too few trials to tell what mattered: {len(rows)} configs have a score, and "
            f"{counted(len(configs.axes), 'parameter')} would need about {enough}."
        )
    if len(rows) >= _LEAST_TO_FIT and np.ptp(configs.merits[rows]) == 0:
        found.doubts.append(f"Every trial has the same {objective.metric}, so no parameter mattered.")
    elif len(rows) >= _LEAST_TO_FIT:
        _fit(found, configs.merits, rows.tolist())
    return found


def _fit(found: Importance, merits: Array, rows: list[int]) -> None:
    # They load SciPy, which takes longer than all the rest of a server's start.
    from tune.models.sensitivity import Input, sensitivity
    from tune.models.switches import switched_as_seen
    from tune.models.threads import one_blas_thread

    numbers = {axis.name: number for number, axis in enumerate(found.axes)}
    x = np.column_stack([_coded(axis, axis.places[rows]) for axis in found.axes])
    inputs: list[Input] = []
    for axis in found.axes:
        own = Input(_coded(axis, axis.pool), axis.categories)
        if axis.parent is not None and axis.option is not None:
            parent = found.axes[numbers[axis.parent]]
            option = _coded(parent, np.array(parent.options))[axis.option]
            inputs.append(replace(own, parent=numbers[axis.parent], options=[option]))
        else:
            inputs.append(switched_as_seen(own, inputs, x))
    grids = list(map(_grid, found.axes))
    with one_blas_thread():
        fit = sensitivity(inputs, x, merits[rows], list(map(_coded, found.axes, grids)))
    widening = _DEVIATIONS + _PER_CROWDING * fit.crowding, _SLACK / math.sqrt(len(rows))
    found.shares = _with_interval(fit.shares, *widening).T
    found.held_out_r2 = fit.held_out_r2
    found.effects = [
        (grid, _with_interval(draws, *widening)) for grid, draws in zip(grids, fit.effects, strict=True)
    ]
    if not fit.held_out_r2 >= _LEAST_R2:
        found.doubts.append(
            f"The importance model cannot predict held-out trials (R² = {fit.held_out_r2:.2f}), so do not "
            "rely on its shares. The scores may be mostly noise: run more trials, or set seeds_per_config."
        )


def _grid(axis: Axis) -> Array:
    if axis.categories:
        return (np.arange(axis.categories) + 0.5) / axis.categories
    return np.unique(axis.pool) if axis.is_discrete else np.linspace(0, 1, _GRID)


def _coded(axis: Axis, places: Array) -> Array:
    return np.floor(places * axis.categories) if axis.categories else places


def _with_interval(draws: Array, deviations: float, slack: float) -> Array:
    """Rows of the mean and the ends of a 95% interval, for draws between 0 and 1.

    It is even on the arcsine scale, where a proportion's error is alike at any size. So it can reach 0.
    """
    angles = np.arcsin(np.sqrt(np.clip(draws, 0, 1)))
    middle = angles.mean(axis=0)
    deviation = angles.std(axis=0)
    # A lone parameter has the whole share for certain, and one with a single value has none.
    reach = np.hypot(deviations * deviation, slack * (deviation > 1e-6))
    low, high = np.sin(np.clip([middle - reach, middle + reach], 0, math.pi / 2)) ** 2
    mean = draws.mean(axis=0)
    return np.array([mean, np.minimum(low, mean), np.maximum(high, mean)])


def _course(trial: Trial, curve: Curve, objective: Objective) -> Course:
    losses = np.array(curve.values) * objective.sign
    losses[~np.isfinite(losses)] = math.inf
    return Course(curve.steps, losses.tolist(), trial.is_trained_in_full, trial.stop_reason in STOPPED_EARLY)
