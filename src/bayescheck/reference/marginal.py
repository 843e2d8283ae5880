"""Marginals held as tables, with the methods of a frozen `scipy.stats` distribution."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy.interpolate import PchipInterpolator

from bayescheck.core.arrays import Array
from bayescheck.core.seeds import RandomSeed, generator

type Moments = Callable[[], tuple[float, float]]
"""The mean and sd, NaN where one does not exist. They are worked out only if asked for."""


class Marginal(ABC):
    """`cdf_error` is about how far `cdf` may be off."""

    discrete: bool

    def __init__(self, moments: Moments, cdf_error: float) -> None:
        self._moments, self.cdf_error = moments, cdf_error

    @abstractmethod
    def cdf(self, x: Any) -> Any: ...

    @abstractmethod
    def sf(self, x: Any) -> Any: ...

    @abstractmethod
    def ppf(self, q: Any) -> Any: ...

    def isf(self, q: Any) -> Any:
        return self.ppf(1 - np.asarray(q))

    def logcdf(self, x: Any) -> Any:
        return _log(self.cdf(x))

    def logsf(self, x: Any) -> Any:
        return _log(self.sf(x))

    def mean(self) -> float:
        return self._moments()[0]

    def std(self) -> float:
        return self._moments()[1]

    def var(self) -> float:
        return self.std() ** 2

    def median(self) -> float:
        return self.ppf(0.5)

    def support(self) -> tuple[float, float]:
        """The range of the table; beyond it lies less mass than `cdf_error`."""
        return self.ppf(0.0), self.ppf(1.0)

    def interval(self, confidence: Any) -> tuple[Any, Any]:
        tail = (1 - np.asarray(confidence)) / 2
        return self.ppf(tail), self.isf(tail)

    def rvs(self, size: Any = None, random_state: RandomSeed = None) -> Any:
        return self.ppf(generator(random_state).random(size))

    def __repr__(self) -> str:
        return f"<exact marginal: mean {self.mean():.6g}, sd {self.std():.6g}>"


def _log(x: Any) -> Any:
    with np.errstate(divide="ignore"):
        return np.log(x)


def _levels(q: Any) -> Array:
    q = np.asarray(q, dtype=float)
    return np.where((q >= 0) & (q <= 1), q, np.nan)


class Continuous(Marginal):
    """`masses[i]` lies between `knots[i]` and `knots[i + 1]`."""

    discrete = False

    def __init__(self, knots: Array, masses: Array, moments: Moments, cdf_error: float) -> None:
        super().__init__(moments, cdf_error)
        masses = masses.clip(0) / masses.clip(0).sum()
        below = np.append(0.0, masses.cumsum())
        above = np.append(masses[::-1].cumsum()[::-1], 0.0)
        first, last = np.flatnonzero(masses > 1e-280)[[0, -1]]
        knots = knots.clip(-1e300, 1e300)
        kept = np.flatnonzero(np.append(np.diff(knots) > 1e-290, True))
        kept = kept[(kept >= first) & (kept <= last + 1)]
        self._knots, self._below, self._above = knots[kept], below[kept], above[kept]

    # Each tail has its own table, since 1 - cdf has no digits left in the upper one.
    @cached_property
    def _lower(self) -> Any:
        with np.errstate(all="ignore"):
            return PchipInterpolator(self._knots, self._below)

    @cached_property
    def _upper(self) -> Any:
        with np.errstate(all="ignore"):
            return PchipInterpolator(self._knots, self._above)

    def _within(self, x: Any) -> Array:
        return np.clip(x, self._knots[0], self._knots[-1])

    def cdf(self, x: Any) -> Any:
        return np.where(np.less(x, self._knots[0]), 0.0, self._lower(self._within(x))).clip(0, 1)[
            ()
        ]

    def sf(self, x: Any) -> Any:
        return np.where(np.less(x, self._knots[0]), 1.0, self._upper(self._within(x))).clip(0, 1)[
            ()
        ]

    def pdf(self, x: Any) -> Any:
        inside = self._within(x)
        low = self._lower(inside) < 0.5
        slope = np.where(low, self._lower(inside, 1), -self._upper(inside, 1))
        return np.where((inside == x) | np.isnan(inside), slope.clip(0), 0.0)[()]

    def logpdf(self, x: Any) -> Any:
        return _log(self.pdf(x))

    def ppf(self, q: Any) -> Any:
        return self._solved(self._lower, self._below, _levels(q))

    def isf(self, q: Any) -> Any:
        return self._solved(lambda *at: -self._upper(*at), -self._above, -_levels(q))

    def _solved(self, rising: Any, table: Array, levels: Array) -> Any:
        cell = np.searchsorted(table, levels).clip(1, len(table) - 1)
        low, high = self._knots[cell - 1], self._knots[cell]
        with np.errstate(all="ignore"):
            share = np.nan_to_num((levels - table[cell - 1]) / (table[cell] - table[cell - 1]))
            x = low + share.clip(0, 1) * (high - low)
            for _ in range(3):
                step = (levels - rising(x)) / rising(x, 1)
                x = np.clip(x + np.where(np.isfinite(step), step, 0.0), low, high)
        return np.where(np.isnan(levels), np.nan, x)[()]


class Discrete(Marginal):
    """`values` are sorted and distinct."""

    discrete = True

    def __init__(self, values: Array, masses: Array, moments: Moments, cdf_error: float) -> None:
        super().__init__(moments, cdf_error)
        self._values, self._masses = values[masses > 0], masses[masses > 0] / masses.sum()
        self._below = np.append(0.0, self._masses.cumsum())
        self._above = np.append(self._masses[::-1].cumsum()[::-1], 0.0)

    def pmf(self, x: Any) -> Any:
        place = np.searchsorted(self._values, x).clip(max=len(self._values) - 1)
        return np.where(self._values[place] == x, self._masses[place], 0.0)[()]

    def logpmf(self, x: Any) -> Any:
        return _log(self.pmf(x))

    def cdf(self, x: Any) -> Any:
        return self._below[np.searchsorted(self._values, x, side="right")].clip(max=1)

    def sf(self, x: Any) -> Any:
        return self._above[np.searchsorted(self._values, x, side="right")].clip(max=1)

    def ppf(self, q: Any) -> Any:
        levels = _levels(q)
        place = np.searchsorted(self._below[1:], levels - 1e-14).clip(max=len(self._values) - 1)
        return np.where(np.isnan(levels), np.nan, self._values[place])[()]

    def rvs(self, size: Any = None, random_state: RandomSeed = None) -> Any:
        draws = super().rvs(size, random_state)
        return draws if (self._values % 1).any() else draws.astype(int)
