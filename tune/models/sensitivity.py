"""How much of a function's variance each input accounts for, from a few noisy values, with error bars.

The model is a Gaussian process with an ANOVA kernel (Durrande et al., 2013): a product of one factor for each
input, `1 + weight * k`, where `k` averages to zero. An input that is switched off leaves its factor at 1.
Weights are sampled, not fitted, under a prior that expects most to be small, so that an input is not
credited with noise. Each draw of the function is then measured over the inputs' own distribution, wherever
the data happen to lie.

The values count by rank. A search crowds its data where the values are good, so ranks among the data would
magnify what matters only there. They are replaced by the ranks that the model gives them among random inputs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.stats import qmc

from tune.models.arrays import Array

_WAVES = np.arange(1, 17)
_RERANKINGS = 2
_WARM_UP = 15
_DRAWS = 80
_STEPS = (0.3, 0.8, 2.0)
_PRIOR_FUNCTIONS = 48
_REFERENCE_POINTS = 512
_LEAST_NOISE = 5e-4

# Normal priors on logs, as a mean and a deviation. Values are standardised.
_VARIANCE_SPREAD = 2.5
_ROUGHNESS = (math.log(1.5), 0.7)
_INTERACTION = (0.0, 1.2)
_NOISE = (math.log(0.05), 2.0)


@dataclass(frozen=True)
class Input:
    """One parameter of the function, by the values that it can take."""

    pool: Array
    """Equally likely values: places in [0, 1], or the codes of categories. NaN is for being off."""
    categories: int = 0
    """0 for a number."""
    parent: int | None = None
    """An earlier input. This one is on only while that has one of the values in `options`."""
    options: Sequence[float] = ()

    def features(self, values: Array) -> Array:
        """A row for each value, of functions that average to zero. NaN, for off, gives zeros."""
        if self.categories:
            is_code = values[:, None] == np.arange(self.categories)
            rows = (is_code - 1 / self.categories) / math.sqrt(max(1 - 1 / self.categories, 0.5))
        else:
            rows = math.sqrt(2) * np.cos(math.pi * values[:, None] * _WAVES)
        return np.where(np.isnan(values)[:, None], 0.0, rows)

    def spectrum(self, log_roughness: float) -> Array:
        """The prior variance of each feature. For a number it falls off as a Matérn 3/2 kernel's does."""
        if self.categories:
            return np.ones(self.categories)
        variances = (1 + (_WAVES / math.exp(log_roughness)) ** 2) ** -2.0
        return np.asarray(variances / variances.sum())


@dataclass(frozen=True)
class Sensitivity:
    """What each input accounts for, and how far the model behind that can be trusted."""

    shares: Array
    """A row for each posterior draw, of the inputs' total Sobol indices scaled to sum to 1."""
    effects: list[Array]
    """For each input, a row for each draw: the mean at each point of its grid, on the scale of the data."""
    held_out_r2: float
    """The share of variance explained in values that were left out, one at a time."""
    crowding: float
    """How far the data's mean rank lies above that of random inputs: 0 for random data, and at most 0.5."""


def sensitivity(inputs: Sequence[Input], x: Array, y: Array, grids: Sequence[Array]) -> Sensitivity:
    """`x` has a row for each rank in `y`, which must vary, and NaN where an input was off."""
    generator = np.random.default_rng(0)
    chain = _Chain(inputs, x, y, generator)
    reference = _Reference(inputs, len(y), generator)
    for _ in range(_RERANKINGS):
        population = np.concatenate([chain.draw_values(reference) for _ in chain.sweeps(_WARM_UP)])
        ranks = np.searchsorted(np.sort(population), chain.y) / len(population)
        chain.replace_values(ranks)
    grid_features = [each.features(grid) for each, grid in zip(inputs, grids, strict=True)]
    draws = [
        (*reference.measure(*chain.draw_function(), grid_features), chain.held_out())
        for _ in chain.sweeps(_DRAWS)
    ]
    totals, effects, held_out = zip(*draws, strict=True)
    errors, log_densities = np.transpose(held_out, (1, 0, 2))
    # Draws that fit a value best owe most to it, so they count least in predicting it (Gelfand et al., 1992).
    weights = np.exp(log_densities.min(axis=0) - log_densities)
    error = np.average(errors, axis=0, weights=weights)
    return Sensitivity(
        np.array([total / (total.sum() or 1.0) for total in totals]),
        [np.interp(np.array(effect), np.sort(chain.y), np.sort(y)) for effect in zip(*effects, strict=True)],
        1 - float(np.mean(error**2)),
        max(float(ranks.mean()) - 0.5, 0.0),
    )


class _Chain:
    """Metropolis sampling of the kernel's settings, one input at a time."""

    def __init__(self, inputs: Sequence[Input], x: Array, y: Array, generator: np.random.Generator) -> None:
        self._inputs = inputs
        self._generator = generator
        self._features = [each.features(column) for each, column in zip(inputs, x.T, strict=True)]
        variance = (math.log(0.1 / len(inputs)), _VARIANCE_SPREAD)
        self._priors = np.array([*[(variance, _ROUGHNESS)] * len(inputs), (_INTERACTION, _NOISE)])
        self._settings = self._priors[:, :, 0].copy()
        """Logs: each input's variance and roughness, and last the strength of interactions and the noise."""
        self._kernels = [self._kernel(index, self._settings) for index in range(len(inputs))]
        self._product = self._product_at(self._settings)
        self.replace_values(y)

    def sweeps(self, count: int) -> Iterator[None]:
        """Warms up, and then yields after each of `count` sweeps."""
        for sweep in range(_WARM_UP + count):
            self._sweep()
            if sweep >= _WARM_UP:
                yield

    def replace_values(self, y: Array) -> None:
        """Goes on from the same settings, with these values for the data."""
        self.y: Array = (y - float(y.mean())) / (float(y.std()) or 1.0)
        self._log_density, self._factor = self._judge(self._product, self._settings)

    def draw_values(self, reference: _Reference) -> Array:
        """What one draw of the function would give at the reference points, with noise."""
        values = reference.values(*self.draw_function())
        return values + math.sqrt(_noise(self._settings)) * self._generator.normal(size=len(values))

    def _sweep(self) -> None:
        for index in range(len(self._inputs)):
            settings = self._moved(index, slice(None))
            kernel = self._kernel(index, settings)
            interaction = math.exp(settings[-1, 0])
            product = kernel + 1 / interaction
            product /= self._kernels[index] + 1 / interaction
            product *= self._product
            if self._accept(product, settings):
                self._kernels[index] = kernel
        settings = self._moved(-1, slice(0, 1))
        self._accept(self._product_at(settings), settings)
        self._accept(self._product, self._moved(-1, slice(1, 2)))

    def _moved(self, row: int, columns: slice) -> Array:
        settings = self._settings.copy()
        size = _STEPS[self._generator.integers(len(_STEPS))]
        settings[row, columns] += (size * self._priors[row, :, 1] / 2 * self._generator.normal(size=2))[
            columns
        ]
        return settings

    def _accept(self, product: Array, settings: Array) -> bool:
        log_density, factor = self._judge(product, settings)
        if not log_density - self._log_density > -self._generator.exponential():
            return False
        self._product = product
        self._settings = settings
        self._log_density = log_density
        self._factor = factor
        return True

    def _variances(self, index: int, settings: Array) -> Array:
        return math.exp(settings[index, 0]) * self._inputs[index].spectrum(settings[index, 1])

    def _kernel(self, index: int, settings: Array) -> Array:
        return (self._features[index] * self._variances(index, settings)) @ self._features[index].T

    def _product_at(self, settings: Array) -> Array:
        interaction = math.exp(settings[-1, 0])
        product = np.full_like(self._kernels[0], 1 / interaction)
        factor = np.empty_like(product)
        for kernel in self._kernels:
            np.multiply(kernel, interaction, out=factor)
            factor += 1
            product *= factor
        return product

    def _judge(self, product: Array, settings: Array) -> tuple[float, Array]:
        """The log posterior density, and the Cholesky factor of the data's covariance."""
        covariance = product.copy()
        covariance.flat[:: len(product) + 1] += _noise(settings)
        factor, failed = lapack.dpotrf(covariance.T, lower=1, overwrite_a=1)
        if failed:
            return -math.inf, factor
        whitened = lapack.dtrtrs(factor, self.y, lower=1)[0]
        z = (settings - self._priors[:, :, 0]) / self._priors[:, :, 1]
        return float(-np.log(factor.diagonal()).sum() - (whitened @ whitened + (z * z).sum()) / 2), factor

    def held_out(self) -> tuple[Array, Array]:
        """Each value's error and log density when it is left out (Rasmussen and Williams, equation 5.12)."""
        whitener = lapack.dtrtri(self._factor, lower=1)[0]
        precisions = np.sum(whitener**2, axis=0)
        errors = (whitener @ self.y) @ whitener / precisions
        return errors, (np.log(precisions) - precisions * errors**2) / 2

    def draw_function(self) -> tuple[list[Array], Array]:
        """A posterior draw, as a prior one corrected towards the data (Matheron's rule).

        Its value is `prod(1 + features[i] @ loadings[i]) @ weights`. The first columns are random products,
        whose sum has the prior's covariance, and the rest are the kernel at each row of the data.
        """
        interaction = math.exp(self._settings[-1, 0])
        loadings = []
        at_data = np.ones((len(self.y), _PRIOR_FUNCTIONS))
        for index, features in enumerate(self._features):
            variances = interaction * self._variances(index, self._settings)[:, None]
            random = np.sqrt(variances) * self._generator.normal(size=(len(variances), _PRIOR_FUNCTIONS))
            at_data *= 1 + features @ random
            loadings.append(np.hstack([random, variances * features.T]))
        prior = self._generator.normal(size=_PRIOR_FUNCTIONS) / math.sqrt(interaction * _PRIOR_FUNCTIONS)
        noise = math.sqrt(_noise(self._settings)) * self._generator.normal(size=len(self.y))
        missed = self.y - at_data @ prior - noise
        return loadings, np.concatenate(
            [prior, lapack.dpotrs(self._factor, missed, lower=1)[0] / interaction]
        )


def _noise(settings: Array) -> float:
    return _LEAST_NOISE + math.exp(settings[-1, 1])


class _Reference:
    """Random points, and for each input the same points with only that one drawn again."""

    def __init__(self, inputs: Sequence[Input], data_rows: int, generator: np.random.Generator) -> None:
        self._inputs = inputs
        units = iter(qmc.Sobol(2 * len(inputs), seed=generator).random(_REFERENCE_POINTS).T)
        drawn, redrawn = (
            [each.pool[(next(units) * len(each.pool)).astype(int)] for each in inputs] for _ in range(2)
        )
        base = self._switched(drawn)
        self._is_on = [~np.isnan(column) for column in base]
        self._base = [each.features(column) for each, column in zip(inputs, base, strict=True)]
        self._work = np.empty((len(inputs) + 2, _REFERENCE_POINTS, _PRIOR_FUNCTIONS + data_rows))
        """The factors, their product, and that without one factor. New memory would cost more to get."""
        self._changes = [
            {
                other: inputs[other].features(column)
                for other, column in enumerate(
                    self._switched([*drawn[:index], redrawn[index], *drawn[index + 1 :]])
                )
                if other == index or not np.array_equal(column, base[other], equal_nan=True)
            }
            for index in range(len(inputs))
        ]

    def _switched(self, columns: list[Array]) -> list[Array]:
        result: list[Array] = []
        for each, column in zip(self._inputs, columns, strict=True):
            is_on = each.parent is None or np.isin(result[each.parent], each.options)
            result.append(np.where(is_on, column, np.nan))
        return result

    def values(self, loadings: list[Array], weights: Array) -> Array:
        """The function at each point."""
        return np.asarray(self._factors(loadings)[1] @ weights)

    def _factors(self, loadings: list[Array]) -> tuple[Array, Array]:
        """Each input's, and their product. The next call overwrites both."""
        factors = self._work[:-2]
        product = self._work[-2]
        product.fill(1)
        for features, loading, factor in zip(self._base, loadings, factors, strict=True):
            np.matmul(features, loading, out=factor)
            factor += 1
            product *= factor
        return factors, product

    def measure(self, loadings: list[Array], weights: Array, grids: list[Array]) -> tuple[Array, list[Array]]:
        """Each input's total effect (Jansen, 1999), and the function's mean along its grid."""
        factors, product = self._factors(loadings)
        values = product @ weights
        totals = []
        effects = []
        for index, changes in enumerate(self._changes):
            rest = np.divide(product, factors[index], out=self._work[-1])
            rows = self._is_on[index] if self._is_on[index].any() else ~self._is_on[index]
            effects.append((1 + grids[index] @ loadings[index]) @ (weights * (rows @ rest) / rows.sum()))
            for other in sorted(changes.keys() - {index}):
                rest *= 1 + changes[other] @ loadings[other]
                rest /= factors[other]
            # The function is linear in this input's features, so its new factor need not be formed.
            slopes = rest @ (loadings[index] * weights).T
            changed = rest @ weights + np.einsum("ij,ij->i", changes[index], slopes)
            totals.append(np.mean((changed - values) ** 2))
        return np.array(totals), effects
