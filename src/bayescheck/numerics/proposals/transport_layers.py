"""The invertible steps of a transport map, each fitted in closed form to weighted points.

Arrays are (coordinates, points). `to_base` takes a step towards the standard Normal and
`from_base` undoes it; both also return the log determinant of `from_base`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from bayescheck.core.arrays import Array

LARGEST_LOG_SCALE = 60.0
TINY = 1e-150
NOTABLE_CHANGE, LARGEST_MISFIT = 0.1, 0.3
NORMAL_SCORES = np.linspace(-2.6, 2.6, 27)
MEAN_LOG_ABS_NORMAL = -0.635


@dataclass(frozen=True)
class Features:
    """Functions of the coordinates already placed, on which a layer regresses."""

    location: Array
    scale: Array


@dataclass(frozen=True)
class Weights:
    """Weights that sum to one, and the number of independent points that they are worth."""

    values: Array
    effective: float


@dataclass(frozen=True)
class Conditional:
    """A location and a log scale for each coordinate, both linear in the features."""

    location: Array
    log_scale: Array

    @classmethod
    def fit(cls, values: Array, features: Features, weights: Weights) -> Self:
        """Gaussian maximum likelihood, from a start that a funnel does not upset."""
        basis = _Basis(features.scale, weights)
        precision = np.ones((1, values.shape[1]))
        log_scale = np.zeros((len(values), len(features.scale)))
        for step in range(4 if len(features.scale) > 1 else 1):
            location = _regress(values, features.location, weights.values * precision)
            residuals = values - location @ features.location
            if step == 0:
                size = np.abs(residuals)
                size += 0.01 * np.median(size, axis=1, keepdims=True) + TINY
                log_scale = basis.project(np.log(size) - MEAN_LOG_ABS_NORMAL) @ basis.inverse
            precision = np.exp(-2 * _clipped(log_scale @ features.scale))
            excess = (np.minimum(residuals**2 * precision, 12) - 1) / 2
            log_scale = log_scale + basis.project(excess) @ basis.inverse
        coefficients = basis.project(log_scale @ features.scale)
        coefficients[:, 1:] = shrink(coefficients[:, 1:], 0.5 / weights.effective)
        return cls(location, coefficients @ basis.inverse)

    @classmethod
    def polish(cls, values: Array, scores: Array, features: Features, weights: Weights) -> Self:
        """One scoring step for nearly standard values, with Stein's identity as control variate.

        Under a standard Normal the score is minus the value, so the noise vanishes with the misfit.
        """
        misfit = np.clip(values + scores, -6, 6)
        steps = []
        for rows, signal in ((features.location, misfit), (features.scale, values * misfit / 2)):
            basis = _Basis(rows, weights)
            noise = float(np.mean(signal**2 @ weights.values)) / weights.effective
            steps.append(shrink(basis.project(signal), noise) @ basis.inverse)
        return cls(*steps)

    def scale(self, features: Features) -> Array:
        return np.exp(_clipped(self.log_scale @ features.scale))

    def to_base(self, values: Array, features: Features) -> tuple[Array, Array]:
        log_scale = self._log_scale(features)
        centred = values - self.location @ features.location
        return centred * np.exp(-log_scale), log_scale.sum(axis=0)

    def from_base(self, values: Array, features: Features) -> tuple[Array, Array]:
        log_scale = self._log_scale(features)
        placed = values * np.exp(log_scale)
        placed += self.location @ features.location
        return placed, log_scale.sum(axis=0)

    def _log_scale(self, features: Features) -> Array:
        if len(features.scale) == 1:
            return self.log_scale
        return _clipped(self.log_scale @ features.scale)


@dataclass(frozen=True)
class Whitening:
    """A symmetric root of the covariance, which keeps each coordinate near its own axis."""

    root: Array
    inverse: Array
    log_determinant: float

    @classmethod
    def fit(cls, values: Array, scores: Array | None, weights: Weights) -> Self:
        """Axes from one half of the points and lengths from the other, so noise is not fitted.

        With scores, covariance is the geometric mean of the points' and the inverse of the
        scores'. That is exact for a Gaussian however few the points (Seyboldt et al., nutpie).
        """
        half = int(np.searchsorted(np.cumsum(weights.values), 0.5))
        half = min(max(half, 1), len(weights.values) - 1)
        first, second = slice(half), slice(half, None)
        spread = _covariance(values[:, first], weights.values[first])
        if scores is not None:
            spread = _geometric_mean(spread, _covariance(scores[:, first], weights.values[first]))
        axes = np.linalg.eigh(spread)[1]
        variance = _variance(axes.T @ values[:, second], weights.values[second])
        if scores is not None:
            precision = _variance(axes.T @ scores[:, second], weights.values[second])
            variance = np.sqrt(variance / precision)
        length = np.sqrt(np.maximum(variance, 1e-14 * variance.max()))
        return cls(axes * length @ axes.T, axes / length @ axes.T, float(np.log(length).sum()))

    def to_base(self, values: Array, features: Features) -> tuple[Array, float]:
        return self.inverse @ values, self.log_determinant

    def from_base(self, values: Array, features: Features) -> tuple[Array, float]:
        return self.root @ values, self.log_determinant


@dataclass(frozen=True)
class Rotated:
    """A `Conditional` along other axes than the coordinates'.

    In a random walk the step size scales the short waves, and leaves the long ones to the data.
    """

    axes: Array
    inner: Conditional

    @classmethod
    def fit(cls, values: Array, scores: Array, features: Features, weights: Weights) -> Self | None:
        """For nearly standard values; None unless the first hub changes their correlations."""
        misfit = np.clip(values + scores, -6, 6)
        if len(features.scale) == 1 or np.mean(misfit**2 @ weights.values) > LARGEST_MISFIT:
            return None
        pulls = misfit * features.scale[1].clip(-3, 3) * weights.values
        halves = [pulls[:, start::2] @ values[:, start::2].T for start in (0, 1)]
        first, second = (each + each.T for each in halves)
        # The halves' noises are independent, so their product measures the change alone.
        if not np.sum(first * second) - np.diag(first) @ np.diag(second) > NOTABLE_CHANGE:
            return None
        axes = np.linalg.eigh(first)[1]
        # Lengths come from the other half, so that noise is not fitted.
        odd = (weights.values + TINY) * (np.arange(values.shape[1]) % 2)
        held = Weights(odd / odd.sum(), weights.effective / 2)
        linear = Features(features.scale[:2], features.scale[:2])
        step = Conditional.polish(axes.T @ values, axes.T @ scores, linear, held).log_scale
        log_scale = np.zeros((len(values), len(features.scale)))
        log_scale[:, :2] = step
        return cls(axes, Conditional(np.zeros((len(values), len(features.location))), log_scale))

    def to_base(self, values: Array, features: Features) -> tuple[Array, Array]:
        base, log_determinant = self.inner.to_base(self.axes.T @ values, features)
        return self.axes @ base, log_determinant

    def from_base(self, values: Array, features: Features) -> tuple[Array, Array]:
        placed, log_determinant = self.inner.from_base(self.axes.T @ values, features)
        return self.axes @ placed, log_determinant


@dataclass(frozen=True)
class Centring:
    """Non-centred effects times their scales. Tight data fix these products, whatever the scales.

    `log_scales` gives one for each column of each point, as (count, size), from columns `inputs`.
    """

    log_scales: Callable[[Array], Array]
    inputs: Array

    def pays(self, points: Array, weights: Weights) -> bool:
        """Whether a Normal fits the centred points better."""
        log_scales = self.log_scales(points)
        plain, centred = (
            np.linalg.slogdet(_covariance(each.T, weights.values))[1] / 2
            for each in (points, points * np.exp(log_scales))
        )
        return bool(centred - weights.values @ log_scales.sum(axis=1) < plain - 1)

    def scores(self, points: Array, scores: Array) -> Array:
        """The gradients of the centred density."""
        log_scales, pulls = self.log_scales(points), scores * points + 1
        centred = scores * np.exp(-log_scales)
        for column in self.inputs:
            moved = self.log_scales(points + 1e-6 * np.eye(1, points.shape[1], column))
            centred[:, column] -= np.sum(pulls * (moved - log_scales), axis=1) / 1e-6
        return centred


@dataclass(frozen=True)
class Skew:
    """shift + scale * (z + square z^2 + cube z^3): skewed, with tails beyond the exponential."""

    shift: Array
    scale: Array
    square: Array
    cube: Array

    @classmethod
    def fit(cls, values: Array, weights: Weights) -> Self:
        """Least squares on the Normal quantile plot, in Hermite polynomials."""
        quantiles = _quantiles(values, weights.values, special.ndtr(NORMAL_SCORES))
        hermite = np.polynomial.hermite_e.hermevander(NORMAL_SCORES, 3).T
        flatness = (1 + NORMAL_SCORES**2) / (1 + quantiles**2)
        fitted = _regress(quantiles, hermite, np.exp(-(NORMAL_SCORES**2) / 2) * flatness)
        identity = np.array([0, 1, 0, 0])
        noise = np.array([1, 0.6, 0.35, 0.12]) / weights.effective
        h0, h1, h2, h3 = (identity + shrink(fitted - identity, noise)).T[..., None]
        scale = np.maximum(h1 - 3 * h3, 0.2 * np.abs(h1) + TINY)
        square = np.clip(h2 / scale, -0.6, 0.6)
        cube = np.maximum(h3 / scale, square**2 / 2 + 0.006 / np.sqrt(len(values)))
        return cls(h0 - h2, scale, square, cube)

    def to_base(self, values: Array, features: Features) -> tuple[Array, Array]:
        # The one real root of the cubic is a sinh(arcsinh(x) / 3); this form of it is quicker.
        inflection = -self.square / (3 * self.cube)
        slope = 1 + self.square * inflection
        height = self.shift + self.scale * self._cubic(inflection)
        width = 2 * np.sqrt(slope / (3 * self.cube))
        x = (values - height) * (3 / (self.scale * slope * width))
        root = np.exp(np.log(np.sqrt(x * x + 1) + np.abs(x)) * (1 / 3))
        base = inflection + width / 2 * np.copysign(root - 1 / root, x)
        return base, self._log_slope(base)

    def from_base(self, values: Array, features: Features) -> tuple[Array, Array]:
        placed = self._cubic(values)
        placed *= self.scale
        placed += self.shift
        return placed, self._log_slope(values)

    def _cubic(self, base: Array) -> Array:
        return ((self.cube * base + self.square) * base + 1) * base

    def _log_slope(self, base: Array) -> Array:
        slope = (3 * self.cube * base + 2 * self.square) * base + 1
        return np.log(slope, out=slope).sum(axis=0) + np.log(self.scale).sum()


def shrink(estimates: Array, noise: Array | float) -> Array:
    """Pull each column towards its mean, and that mean towards zero, as far as noise explains.

    Coordinates are often exchangeable. This is James and Stein's rule, limited so that no
    estimate moves by more than three standard errors (Efron and Morris 1972).
    """
    mean = estimates.mean(axis=0)
    deviations = estimates - mean
    explained = np.minimum(1, 1.3 * noise / (np.mean(deviations**2, axis=0) + TINY))
    pull = np.clip(explained * deviations, -3 * np.sqrt(noise), 3 * np.sqrt(noise))
    return estimates - pull - mean * np.minimum(1, noise / len(estimates) / (mean**2 + TINY))


class _Basis:
    """Features made orthonormal under the weights, in order, so that each has its own noise."""

    def __init__(self, rows: Array, weights: Weights) -> None:
        weighted = rows * weights.values
        self.inverse = np.linalg.inv(np.linalg.cholesky(_ridged(weighted @ rows.T)))
        self._duals = (self.inverse @ weighted).T

    def project(self, values: Array) -> Array:
        return values @ self._duals


def _regress(values: Array, rows: Array, weights: Array) -> Array:
    """Least squares of each coordinate on the rows, under shared weights or its own."""
    if len(weights) == 1:
        weighted = rows * weights
        return np.linalg.solve(_ridged(weighted @ rows.T), weighted @ values.T).T
    pairs = (rows[:, None] * rows).reshape(-1, rows.shape[1])
    grams = (weights @ pairs.T).reshape(-1, len(rows), len(rows))
    return np.linalg.solve(_ridged(grams), ((values * weights) @ rows.T)[..., None])[..., 0]


def _quantiles(values: Array, weights: Array, levels: Array) -> Array:
    if weights.min() == weights.max():
        return np.sort(values, axis=1)[:, (levels * len(weights)).astype(int)]
    return np.quantile(values, levels, axis=1, weights=weights, method="inverted_cdf").T


def _ridged(gram: Array) -> Array:
    identity = np.eye(gram.shape[-1])
    return gram * (1 + 1e-11 * identity) + TINY * identity


def _clipped(log_scale: Array) -> Array:
    return np.clip(log_scale, -LARGEST_LOG_SCALE, LARGEST_LOG_SCALE, out=log_scale)


def _covariance(values: Array, weights: Array) -> Array:
    scaled = _centred(values, weights)
    covariance = scaled @ scaled.T
    # With hardly more points than coordinates, unseen directions count as uncorrelated.
    unseen = 0.3 if len(weights) < 1.2 * len(values) else 1e-13
    return covariance + np.diag(unseen * np.diag(covariance) + TINY)


def _variance(values: Array, weights: Array) -> Array:
    return np.sum(_centred(values, weights) ** 2, axis=1) + TINY


def _centred(values: Array, weights: Array) -> Array:
    weights = (weights + TINY) / np.sum(weights + TINY)
    return (values - (values @ weights)[:, None]) * np.sqrt(weights)


def _geometric_mean(covariance: Array, precision: Array) -> Array:
    """The matrix S with S precision S = covariance."""
    root = np.linalg.cholesky(covariance)
    eigenvalues, axes = np.linalg.eigh(root.T @ precision @ root)
    factor = root @ axes * np.maximum(eigenvalues, 1e-14 * eigenvalues[-1]) ** -0.25
    return factor @ factor.T
