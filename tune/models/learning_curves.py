"""Forecasts where learning curves will end.

Curves are read at a few *levels* of training. The loss at a level is regressed on the loss and the slope at
the level before, and a Gaussian process over the configs takes up the rest (after Le Gratiet and Garnier,
2014). So the data decide how much of an early lead lasts, and which configs start slowly and end well.
All of it is in closed form: nothing is iterated.
"""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

import numpy as np

from tune.models.arrays import Array, Indices, Mask, squared_distances
from tune.models.basis import slopes_and_bowl

# Priors. Variances are shares of that of all the losses.
_FIRST_SIGNAL = 1.5
_FIRST_NOISE = 0.003
_SIGNAL = 0.1
"""How much configs differ in what they gain while their steps double."""
_NOISE = 0.005
_UNSEEN_MOMENTUM = 0.7
"""How much of a slope lasts through a doubling that no curve has reached. Elsewhere a lead in slope does."""
_WEIGHT_VARIANCES = np.array([1.0, 0.04, 0.04])
"""Of a level's mean, of the weight on the loss before, and of the momentum."""
_MOST_LEAD_VARIANCE = 0.16
"""Each curve adds to the second of those, up to this. So a few can show that a lead turns, as in overfitting,
while beside a single one, a trial that is far behind has no chance."""
_PRIOR_CURVES = 8
"""How many curves it takes to outweigh the prior on a level's variance."""
_LENGTH = 0.4
_OTHER_OPTION = 0.25

_SHIFT_QUANTILE = 0.2
_SHIFT_FACTOR = 2.2
_LEAST_SHIFT = 0.05
"""Of the first configs' spread. Else it shrinks as a search closes in, and all forecasts near the best."""
_WORST = 8.0
"""The log of how far behind a loss can be. A curve that blows up would flatten all others."""
_CLEARLY = 2.0
"""How many times less variance the scale on which gaps last must leave, to be chosen."""
_EVIDENCE = 3.0
"""And the least log of its likelihood ratio, so that a few curves do not decide by luck."""


class LossScale:
    """The log of the distance above the best loss, on which curves run roughly side by side.

    Args:
        curves: A column for each level, the last being the end of training. NaN beyond where one has come.
        finals: The last losses of finished trials, however long they were.
        first: The latest losses of the search's first few configs.
        trend: For each level, what is first taken off the losses there.
    """

    def __init__(self, curves: Array, finals: Array, first: Array, trend: Array) -> None:
        self._trend = trend
        curves = curves - trend
        depths = np.isfinite(curves).sum(axis=1)
        latest = curves[np.flatnonzero(depths), depths[depths > 0] - 1]
        losses = np.append(curves[np.isfinite(curves)], finals - trend[-1])
        self._best = float(losses.min())
        above = latest[latest > self._best]
        if len(above) < 3:
            above = losses[losses > self._best]
        # On so few values, numpy's quantile and median would take longer than all the rest.
        gap = np.sort(above)[int(_SHIFT_QUANTILE * (len(above) - 1))] - self._best if len(above) else 1.0
        least = _LEAST_SHIFT * float(statistics.median(first.tolist()) - first.min())
        self._shift = max(_SHIFT_FACTOR * float(gap), least, 1e-200)
        self._spread = max(float(self._logs(losses).std()), 0.1)

    def scaled_curves(self, curves: Array) -> Array:
        """Curves on this scale, where the standard deviation of their losses is 1."""
        return self._logs(curves - self._trend) / self._spread

    def scaled(self, losses: Array) -> Array:
        """Losses at the end of training, on this scale."""
        return self._logs(losses - self._trend[-1]) / self._spread

    def losses(self, scaled: Array) -> Array:
        """The inverse of `scaled`."""
        gaps = self._shift * np.expm1(np.minimum(scaled * self._spread, _WORST))
        return np.asarray(self._best + self._trend[-1] + gaps)

    def _logs(self, losses: Array) -> Array:
        gaps = np.maximum((losses - self._best) / self._shift, -0.9)
        return np.asarray(np.minimum(np.log1p(gaps), _WORST))


def scale_for(curves: Array, finals: Array, first: Array) -> LossScale:
    """Of two scales, the one on which the curves run more nearly side by side.

    On the first, gaps between curves shrink as the losses fall, as they mostly do in training. On the second
    the best curve is level, so gaps last. It suits curves that rise, or that differ by a constant.
    """
    shrinking = LossScale(curves, finals, first, np.zeros(curves.shape[1]))
    goes_on = ~np.isnan(curves[:, 1:])
    comparisons = np.maximum(goes_on.sum(axis=0) - 1, 0).sum()
    if not comparisons:
        return shrinking
    # The same curves at both levels, since the best of one may not have reached the next.
    changes = np.fmin.reduce(curves[:, 1:]) - np.fmin.reduce(np.where(goes_on, curves[:, :-1], np.nan))
    lasting = LossScale(curves, finals, first, np.append(0, np.nancumsum(changes)))
    ratio = _unexplained(shrinking.scaled_curves(curves)) / _unexplained(lasting.scaled_curves(curves))
    return lasting if ratio > _CLEARLY and comparisons / 2 * math.log(ratio) > _EVIDENCE else shrinking


def _unexplained(curves: Array) -> float:
    """The share of the variance within levels that is left once each curve's level before is taken off."""

    def squares(columns: Array) -> float:
        is_known = np.isfinite(columns)
        means = np.where(is_known, columns, 0).sum(axis=0) / np.maximum(is_known.sum(axis=0), 1)
        return float((np.where(is_known, columns - means, 0) ** 2).sum()) + 1e-9

    return squares(curves[:, 1:] - curves[:, :-1]) / squares(curves[:, 1:])


@dataclass(frozen=True)
class _Level:
    """The regression at one level. Its terms are a constant, the loss before and the slope before."""

    members: Indices
    """The curves that came as far."""
    centre: Array
    """What is taken off the terms."""
    weights: Array
    """Of the terms, before any data."""
    variances: Array
    """Of those weights."""
    signal: float
    noise: float
    terms: Array
    precision: Array
    residuals: Array
    """Times the precision."""
    surprise: float
    """How much more the data varied than was expected."""


class CurveModel:
    """Learns from curves that have a column for each level, the last being the end of training.

    Args:
        x: A row for each curve: numbers in about [0, 1] where `ordered`, and otherwise codes.
        ordered: Which columns of `x` are numbers.
        curves: On a `LossScale`. NaN beyond where a curve has come.
        steps: Where the levels lie.
    """

    def __init__(self, x: Array, ordered: Mask, curves: Array, steps: Array) -> None:
        self._x = x
        self._ordered = ordered
        self._basis = slopes_and_bowl(x, ordered)
        kernel = self._kernel(x, self._basis)
        widths = np.clip(np.diff(np.log2(steps), prepend=-np.inf), 0.25, 3)
        padded = np.column_stack([np.zeros((len(x), 2)), curves])
        self._levels: list[_Level] = []
        for place, width in enumerate(widths.tolist()):
            # The very first step says too little for a slope.
            has_slope = place > 1 and steps[place - 2] > 1
            momentum = width / widths[place - 1] if has_slope else 0.0
            self._levels.append(_fitted(kernel, padded[:, place : place + 3], place, width, momentum))

    def ends(self, x: Array, curves: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation of where these curves end. One may be all NaN."""
        basis = slopes_and_bowl(x, self._ordered)
        cross = self._kernel(x, basis)
        own = 1 + (basis * basis).sum(axis=1)
        # The belief about the latest two levels.
        last, before, last_variance, before_variance, covariance = np.zeros((5, len(x)))
        for level, known in zip(self._levels, curves.T, strict=True):
            mean = known.copy()
            variance = np.zeros(len(x))
            rows = np.isnan(known).nonzero()[0]
            terms = _terms(before[rows], last[rows]) - level.centre
            shared = level.signal * cross[rows][:, level.members] + (terms * level.variances) @ level.terms.T
            mean[rows] = terms @ level.weights + shared @ level.residuals
            unknown = level.signal * own[rows] + (terms * terms) @ level.variances
            unknown -= ((shared @ level.precision) * shared).sum(axis=1)
            _, lasting, momentum = (
                level.weights + level.variances * (level.residuals @ level.terms)
            ).tolist()
            on_last = lasting + momentum
            carried = on_last * (on_last * last_variance - 2 * momentum * covariance)
            carried += momentum**2 * before_variance
            variance[rows] = level.surprise * (np.maximum(unknown, 0) + level.noise) + carried[rows]
            covariance = on_last * last_variance - momentum * covariance
            before = last
            before_variance = last_variance
            last = mean
            last_variance = variance
        return last, np.sqrt(np.maximum(last_variance, 1e-12))

    def _kernel(self, x: Array, basis: Array) -> Array:
        """Between these rows and the data's.

        One length scale serves all parameters, so the cost hardly grows with their number.
        """
        squares = squared_distances(x[:, self._ordered], self._x[:, self._ordered])
        if not self._ordered.all():
            squares += _OTHER_OPTION * (x[:, None, ~self._ordered] != self._x[:, ~self._ordered]).sum(axis=2)
        distances = np.sqrt(squares * (3 / _LENGTH**2 / max(x.shape[1], 1)))
        matern = (1 + distances) * np.exp(-distances)
        return np.asarray(matern + basis @ self._basis.T)


def _terms(before: Array, last: Array) -> Array:
    terms = np.ones((len(last), 3))
    terms[:, 1] = last
    terms[:, 2] = last - before
    return terms


def _fitted(kernel: Array, columns: Array, place: int, width: float, momentum: float) -> _Level:
    """`columns` has the losses at the two levels before, and at this one."""
    members = (~np.isnan(columns[:, 2])).nonzero()[0]
    before, last, losses = columns[members].T
    terms = _terms(before, last)
    signal, noise = (_SIGNAL * width, _NOISE * width) if place else (_FIRST_SIGNAL, _FIRST_NOISE)
    weights = np.array([0.0, 1.0, _UNSEEN_MOMENTUM * momentum])
    centre = np.zeros(3)
    variances = np.zeros(3)
    if len(members):
        weights = np.array([losses.sum() / len(members), 1.0, momentum])
        centre[1:] = terms[:, 1:].sum(axis=0) / len(members)
        variances = _WEIGHT_VARIANCES * [place > 0, place > 0, place > 1]
        variances[1] = min(variances[1] * len(members), _MOST_LEAD_VARIANCE)
    terms -= centre
    covariances = signal * kernel[members][:, members] + (terms * variances) @ terms.T
    covariances.flat[:: len(members) + 1] += noise
    precision = np.asarray(np.linalg.inv(covariances), dtype=float)
    misses = losses - terms @ weights
    residuals = precision @ misses
    surprise = (_PRIOR_CURVES + float(misses @ residuals)) / (_PRIOR_CURVES + max(len(members) - 1, 0))
    return _Level(members, centre, weights, variances, signal, noise, terms, precision, residuals, surprise)
