"""Marginals held as tables, with the methods of a frozen `scipy.stats` distribution."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from bayescheck.core.arrays import Array
from bayescheck.core.errors import NoExactAnswer
from bayescheck.core.seeds import RandomSeed, generator

type Moments = Callable[[int], float]
"""Gives the mean for 0 and the sd for 1, or refuses. They are worked out only if asked for."""

# Within this share of its size a number is an atom, so that 0.1 * 3 is 0.3.
ROUNDING = 1e-14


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
        return self._moments(0)

    def std(self) -> float:
        return self._moments(1)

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
        try:
            return f"<exact marginal: mean {self.mean():.6g}, sd {self.std():.6g}>"
        except NoExactAnswer:
            return f"<exact marginal: median {self.median():.6g}>"


def _log(x: Any) -> Any:
    with np.errstate(divide="ignore"):
        return np.log(x)


def _levels(q: Any) -> Array:
    q = np.asarray(q, dtype=float)
    return np.where((q >= 0) & (q <= 1), q, np.nan)


class Continuous(Marginal):
    """`masses[i]` lies between `knots[i]` and `knots[i + 1]`.

    The cdf is a monotone cubic (Fritsch and Butland 1984). It is held in each cell's own units,
    since the slopes of a quantity that spans hundreds of decades overflow.
    """

    discrete = False

    def __init__(self, knots: Array, masses: Array, moments: Moments, cdf_error: float) -> None:
        super().__init__(moments, cdf_error)
        masses = masses.clip(0) / masses.clip(0).sum()
        first, last = np.flatnonzero(masses > 1e-280)[[0, -1]]
        self._knots = knots[first : last + 2].clip(-1e300, 1e300)
        self._masses = masses = masses[first : last + 1]
        self._widths = widths = np.diff(self._knots)
        # Each tail has its own table, since 1 - cdf has no digits left in the upper one.
        self._below = np.append(0.0, masses.cumsum())
        self._above = np.append(masses[::-1].cumsum()[::-1], 0.0)
        with np.errstate(all="ignore"):
            ratios = masses[1:] / masses[:-1] * (widths[:-1] / widths[1:])
            weights = (1 + widths[1:] / (widths[1:] + widths[:-1])) / 3
            starts = np.nan_to_num(1 / (weights * ratios + 1 - weights), nan=1.0)
            ends = np.nan_to_num(1 / (weights + (1 - weights) / ratios), nan=1.0)
        self._slopes = np.append(1.0, starts), np.append(ends, 1.0)

    def _located(self, x: Any) -> tuple[Array, Array]:
        """The cell of each x, and how far across it x lies."""
        cell = (np.searchsorted(self._knots, x, side="right") - 1).clip(0, len(self._masses) - 1)
        with np.errstate(all="ignore"):
            across = ((x - self._knots[cell]) / self._widths[cell]).clip(0, 1)
        return cell, np.where(np.greater_equal(x, self._knots[-1]), 1.0, across)

    def _share(self, cell: Array, s: Array) -> Array:
        start, end = (each[cell] for each in self._slopes)
        return s * s * (3 - 2 * s) + s * (1 - s) * (start * (1 - s) - end * s)

    def _slope(self, cell: Array, s: Array) -> Array:
        start, end = (each[cell] for each in self._slopes)
        return 6 * s * (1 - s) + start * (1 - s) * (1 - 3 * s) - end * s * (2 - 3 * s)

    def cdf(self, x: Any) -> Any:
        cell, s = self._located(x)
        return (self._below[cell] + self._masses[cell] * self._share(cell, s)).clip(0, 1)

    def sf(self, x: Any) -> Any:
        cell, s = self._located(x)
        return (self._above[cell + 1] + self._masses[cell] * (1 - self._share(cell, s))).clip(0, 1)

    def pdf(self, x: Any) -> Any:
        cell, s = self._located(x)
        with np.errstate(all="ignore"):
            height = self._masses[cell] * self._slope(cell, s).clip(0) / self._widths[cell]
        return np.where(np.less(x, self._knots[0]) | np.greater(x, self._knots[-1]), 0, height)[()]

    def logpdf(self, x: Any) -> Any:
        return _log(self.pdf(x))

    def ppf(self, q: Any) -> Any:
        return self._solved(self._below, _levels(q))

    def isf(self, q: Any) -> Any:
        return self._solved(-self._above, -_levels(q))

    def _solved(self, table: Array, levels: Array) -> Any:
        cell = np.searchsorted(table, levels).clip(1, len(table) - 1) - 1
        with np.errstate(all="ignore"):
            s = share = np.nan_to_num((levels - table[cell]) / self._masses[cell]).clip(0, 1)
            for _ in range(5):
                step = (share - self._share(cell, s)) / self._slope(cell, s)
                s = (s + np.where(np.isfinite(step), step, 0.0)).clip(0, 1)
        return np.where(np.isnan(levels), np.nan, self._knots[cell] + s * self._widths[cell])[()]


class Discrete(Marginal):
    """`values` are sorted and distinct. Those with any mass are its `atoms`."""

    discrete = True

    def __init__(self, values: Array, masses: Array, moments: Moments, cdf_error: float) -> None:
        super().__init__(moments, cdf_error)
        values, masses = values[masses > 0], masses[masses > 0] / masses.sum()
        self._reach = np.nan_to_num(ROUNDING * np.abs(values), posinf=0.0).clip(max=0.25)
        apart = np.append(True, np.diff(values) > 2 * self._reach[1:])
        self.atoms, self._reach = values[apart], self._reach[apart]
        self._masses = np.add.reduceat(masses, np.flatnonzero(apart))
        self._below = np.append(0.0, self._masses.cumsum())
        self._above = np.append(self._masses[::-1].cumsum()[::-1], 0.0)

    def _reached(self, x: Any) -> Array:
        """How many atoms lie at or below x."""
        return np.searchsorted(self.atoms - self._reach, x, side="right")

    def pmf(self, x: Any) -> Any:
        place = self._reached(x) - 1
        at_atom = (place >= 0) & (x <= self.atoms[place] + 2 * self._reach[place])
        return np.where(at_atom, self._masses[place], 0.0)[()]

    def logpmf(self, x: Any) -> Any:
        return _log(self.pmf(x))

    def cdf(self, x: Any) -> Any:
        return self._below[self._reached(x)].clip(max=1)

    def sf(self, x: Any) -> Any:
        return self._above[self._reached(x)].clip(max=1)

    def ppf(self, q: Any) -> Any:
        levels = _levels(q)
        place = np.searchsorted(self._below[1:], levels - 1e-14).clip(max=len(self.atoms) - 1)
        return np.where(np.isnan(levels), np.nan, self.atoms[place])[()]

    def rvs(self, size: Any = None, random_state: RandomSeed = None) -> Any:
        draws = super().rvs(size, random_state)
        whole = (self.atoms == self.atoms.round()) & (np.abs(self.atoms) < 2**63)
        return draws.astype(int) if whole.all() else draws


class Mixed(Marginal):
    """Atoms that hold `share` of the mass, and a density. `pmf` and `pdf` each give their part."""

    discrete = False

    def __init__(self, points: Discrete, rest: Continuous, share: float) -> None:
        super().__init__(rest._moments, rest.cdf_error)
        self._points, self.rest, self._share = points, rest, share
        self.atoms = points.atoms

    def cdf(self, x: Any) -> Any:
        return self._share * self._points.cdf(x) + (1 - self._share) * self.rest.cdf(x)

    def sf(self, x: Any) -> Any:
        return self._share * self._points.sf(x) + (1 - self._share) * self.rest.sf(x)

    def pmf(self, x: Any) -> Any:
        return self._share * self._points.pmf(x)

    def pdf(self, x: Any) -> Any:
        return (1 - self._share) * self.rest.pdf(x)

    def logpmf(self, x: Any) -> Any:
        return _log(self.pmf(x))

    def logpdf(self, x: Any) -> Any:
        return _log(self.pdf(x))

    def ppf(self, q: Any) -> Any:
        levels = _levels(q)
        passed = np.searchsorted(self.cdf(self.atoms), levels - 1e-14)
        left = (levels - self._share * self._points._below[passed]) / (1 - self._share)
        atoms = np.concatenate([[-np.inf], self.atoms, [np.inf]])
        x = np.clip(self.rest.ppf(left.clip(0, 1)), atoms[passed], atoms[passed + 1])
        # Past the density's last mass, only the next atom can reach the level.
        return np.where((left > 1) & (passed < len(self.atoms)), atoms[passed + 1], x)[()]
