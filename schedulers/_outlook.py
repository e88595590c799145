"""How a running trial stands against its rivals, and whether that is enough for it to go on."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from tune.models.acquisition import log_expected_improvement
from tune.models.arrays import Array, Indices
from tune.search._forecasts import MOST_STRETCH, Forecaster, curves_to_learn, lengths_vary, levels
from tune.search._replicates import ConfigStatus, Replicate, octave_of
from tune.search._search_data import Observation, SearchData


@dataclass(frozen=True)
class _Rule:
    """What a trial that is behind needs to go on."""

    chance: float
    """With this chance of winning, it always does."""
    bar: float
    """Otherwise it must, after an eighth of its steps, keep this share of the worth that it began with."""


_BOLD = _Rule(chance=0.4, bar=0.5)
_CAREFUL = _Rule(chance=0.1, bar=0.2)
"""For a config that is lost for good once it is stopped."""
_BAR_GROWTH = 0.35
"""The bar rises with this power of the steps, since the next look at a young trial costs little."""
_LEAST_CHANCE = 0.1
"""Times the share of its training that a trial has had. With less, it stops whatever it was worth before."""
_STILL_STARTING = 1.3
"""A straight line gains twice as much in each octave as in the last. Below this, a curve bends."""


@dataclass(frozen=True)
class Outlook:
    """How a trial stands against the rival that it is least likely to beat."""

    rival: Observation
    chance: float
    worth: float
    """The log of its expected improvement, less the same before it had reported."""


def outlook_of(
    data: SearchData,
    observation: Observation,
    replicate: Replicate,
    rivals: Indices,
    end: float,
    *,
    keeps_a_spare: bool,
) -> Outlook | None:
    """None if there is nothing to compare it with.

    With `keeps_a_spare`, the hardest rival is passed over until one has finished, since it may yet fail.
    """
    octave = octave_of(replicate.step)
    own = {each: losses for each, (_, losses) in replicate.octaves.items()} | {octave: replicate.smoothed}
    octaves = levels(data, end, octave)
    learnt = curves_to_learn(data, without=observation.index)
    is_running = data.statuses[rivals] == ConfigStatus.PENDING
    passed_over = int(keeps_a_spare and is_running.all())
    if len(rivals) <= passed_over or not (data.lengths[learnt] >= 2.0**octave).any():
        return None
    running = rivals[is_running]
    rows = data.rows[[observation.index, observation.index, *running]]
    # By objective: the trial's end as seen now and before it began, and each rival's end.
    means, sds = np.empty((2, 2, 1, len(data.objectives)))
    targets = np.empty((len(rivals), len(data.objectives)))
    for column in range(len(data.objectives)):
        forecaster = Forecaster(data, column, octaves, end, learnt, own)
        curves = np.vstack([forecaster.curve(own), forecaster.curve({}), forecaster.curves(running)])
        mean, sd = forecaster.ends(rows, curves)
        means[:, 0, column] = mean[:2]
        sds[:, 0, column] = sd[:2]
        targets[:, column] = forecaster.scale.scaled(data.smoothed[rivals, column])
        targets[is_running, column] = mean[2:]
    # To be on the front, it has to beat each rival by some objective.
    chances = 1 - ndtr((means[0] - targets) / sds[0]).prod(axis=1)
    order = np.lexsort((targets.sum(axis=1), chances))[passed_over:]
    improvements = log_expected_improvement(means, sds, targets[order])
    now, before = np.logaddexp.reduce(improvements, axis=2).min(axis=1)
    return Outlook(data.observations[rivals[order[0]]], float(chances[order[0]]), float(now - before))


def goes_on(data: SearchData, replicate: Replicate, outlook: Outlook, end: float, *, is_bold: bool) -> bool:
    """Forecasts are at their worst for a curve unlike any before, so plain signs of promise come first."""
    rival = outlook.rival
    octave = octave_of(replicate.step)
    own = np.array(replicate.smoothed)
    to_beat = data.smoothed[rival.index]
    earlier = [losses for each, (_, losses) in replicate.octaves.items() if each < octave]
    is_rising = own > (earlier[-1] if earlier else own)
    has_arrived = (own <= data.scores[rival.index, : len(own)]) & ~is_rising
    if has_arrived.any() or (own <= data.octaves[octave][rival.index]).any():
        return True
    if lengths_vary(data):
        # Slow trials are then the long ones, and stopping them would hide how long.
        if _may_catch_up(replicate, to_beat, data.limit or MOST_STRETCH * end, if_unknown=True):
            return True
    elif not is_bold and _may_catch_up(replicate, to_beat, end, if_unknown=False):
        return True
    rule = _BOLD if is_bold else _CAREFUL
    share = replicate.step / end
    # A new trial would be worth about what this one was before it began, so that sets the bar.
    is_worth_it = outlook.worth > math.log(rule.bar * (8 * share) ** _BAR_GROWTH)
    return outlook.chance > rule.chance or (is_worth_it and outlook.chance > _LEAST_CHANCE * share)


def _may_catch_up(replicate: Replicate, to_beat: Array, end: float, *, if_unknown: bool) -> bool:
    """Whether the curve has not begun to bend, and would get there in time if it went straight on.

    `if_unknown` is the answer while there are too few octaves to tell.
    """
    octaves = sorted(replicate.octaves)[-3:]
    if len(octaves) < 3:
        return if_unknown
    first, middle, last = (np.array(replicate.octaves[octave][1]) for octave in octaves)
    gain = middle - last
    is_straight = (gain > 0) & (gain >= _STILL_STARTING * (first - middle))
    stretches_left = (end - replicate.step) / (2.0 ** octaves[2] - 2.0 ** octaves[1])
    return bool((is_straight & (last - gain * stretches_left < to_beat)).any())
