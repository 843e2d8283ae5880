"""The few numbers of a reference marginal that draws are measured against."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from bayescheck.checking.references.handwritten_scipy import is_discrete
from bayescheck.core.arrays import Array
from bayescheck.core.errors import NoExactAnswer

_TAIL = np.array([0.0005, 0.001, 0.002, 0.003, 0.005, 0.0075])
LEVELS = np.concatenate([_TAIL, np.arange(1, 100) / 100, 1 - _TAIL[::-1]])
BEYOND = 2e-5
"""The mass of both tails past the last quantiles that are asked for."""
_FAR = np.geomspace(BEYOND / 2, 3e-4, 7)
_MOMENT_LEVELS = np.concatenate([_FAR, LEVELS, 1 - _FAR[::-1]])
_UPPER = LEVELS > 0.5

NORMAL_IQR = 1.349
MOMENT_ERROR = 1e-3
"""What an exact mean or sd may be off by, in sds."""
HEAVIEST_KURTOSIS = 100
"""Above this, reference draws are taken to have no moments."""


@dataclass(frozen=True)
class ReferenceSummary:
    """One scalar's reference.

    `below` is the mass at or under each of `cuts`. A cut is the quantile at one of `LEVELS`; in
    the upper half it lies just under that, so that each tail includes an atom at its edge.
    `draws` is the effective size of a sampled reference, and infinite for an exact one.
    """

    quantiles: Array
    cuts: Array
    below: Array
    mean: float
    sd: float
    kurtosis: float
    discrete: bool
    mass_error: float = 0.0
    variance_error: float = 0.0
    draws: float = math.inf

    @classmethod
    def of_marginal(cls, marginal: Any) -> Self:
        """From anything that behaves as a frozen SciPy distribution."""
        discrete = is_discrete(marginal)
        with np.errstate(all="ignore"):
            wide = np.maximum.accumulate(np.asarray(marginal.ppf(_MOMENT_LEVELS), float))
            mean, sd = (_finite(each) for each in (marginal.mean, marginal.std))
            squares = ((wide - mean) / sd) ** 2
        quantiles = wide[len(_FAR) : -len(_FAR)]
        # Rounding makes atoms too: a float holds 3% of Gamma(0.005) as zero.
        rounding = np.maximum(np.spacing(np.abs(quantiles)), np.finfo(float).tiny)
        cuts = quantiles - _UPPER if discrete else quantiles + np.where(_UPPER, -rounding, rounding)
        # Beyond the last level lies variance that a fit will hardly ever show.
        unseen = max(0.98 - np.trapezoid(squares, _MOMENT_LEVELS), 0)
        return cls(
            quantiles,
            cuts,
            np.clip(marginal.cdf(cuts), 0, 1),
            mean,
            sd,
            float(np.trapezoid(squares**2, _MOMENT_LEVELS)),
            discrete,
            mass_error=getattr(marginal, "cdf_error", 1e-6),
            variance_error=float(unseen),
        )

    @classmethod
    def of_draws(cls, values: Array, effective: float) -> Self:
        """From reference draws, worth `effective` independent ones. They may have atoms."""
        ordered = np.sort(values).astype(float)
        # Further out the reference is too noisy to be taken for the truth.
        quantiles = np.quantile(ordered, np.clip(LEVELS, 0.01, 0.99), method="inverted_cdf")
        rounding = 1e-9 * (quantiles[-1] - quantiles[0]) + 16 * np.spacing(np.abs(quantiles))
        cuts = quantiles + np.where(_UPPER, -rounding, rounding)
        mean, sd = float(ordered.mean()), float(ordered.std())
        kurtosis = float(np.mean(((ordered - mean) / sd) ** 4)) if sd > 0 else math.nan
        if kurtosis > HEAVIEST_KURTOSIS:
            mean = sd = math.nan
        below = np.searchsorted(ordered, cuts, side="right") / len(ordered)
        discrete = bool(np.all(ordered == np.round(ordered)))
        return cls(quantiles, cuts, below, mean, sd, kurtosis, discrete, draws=effective)

    @property
    def fixed(self) -> bool:
        """Whether this is a continuous scalar that varies by no more than rounding."""
        return not self.discrete and self.sd <= 8 * np.spacing(abs(self.mean))

    @property
    def scale(self) -> float:
        """The sd; where there is none, that of a Normal with the same quartiles."""
        quartiles = (self.quantile(0.75) - self.quantile(0.25)) / NORMAL_IQR
        return next(each for each in (self.sd, quartiles, 1.0) if each > 0)

    def quantile(self, level: float) -> float:
        return float(np.interp(level, LEVELS, self.quantiles))

    def normal_scores(self, values: Array) -> Array:
        """`values` on a scale on which the reference is about standard Normal, and bounded."""
        knots, places = np.unique(self.quantiles, return_inverse=True)
        scores = np.bincount(places, special.ndtri(LEVELS)) / np.bincount(places)
        return np.interp(values, knots, scores)


def _finite(moment: Callable[[], float]) -> float:
    try:
        value = float(moment())
    except NoExactAnswer:
        return math.nan
    return value if math.isfinite(value) else math.nan
