"""The trapezoidal rule on a lattice that spreads out from the modes as far as there is mass.

For a smooth integrand its error falls exponentially with the step (Trefethen and Weideman, SIAM
Review 56, 2014), and empty space between or around the modes costs nothing.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import interpolate

from bayescheck.core.arrays import Array
from bayescheck.numerics.logspace import log_sum, log_sums
from bayescheck.numerics.quadrature.charts import BEND, Chart
from bayescheck.numerics.quadrature.integrand import (
    Budget,
    Integrand,
    Profile,
    Rule,
    Unbounded,
    Unconfirmed,
)

# Seconds of bookkeeping for a node, in each dimension.
NODE_SECONDS = 1.2e-7
ROUND_SECONDS = 2e-4
FARTHEST = 1e100


@dataclass(frozen=True)
class Lattice(Rule):
    """Node i lies at t = `step` * (`cells[i]` + `shift`).

    Marks show where the spread stopped: at the `fringe` for want of mass, `at_wall` at the end of
    the support, and `at_cliff` at the end of the floats.
    """

    chart: Chart
    step: float
    shift: Array
    cells: Array
    fringe: Array
    at_wall: Array
    at_cliff: Array

    @property
    def t(self) -> Array:
        return self.step * (self.cells + self.shift)

    @property
    def truncation(self) -> float:
        """The share of the mass that may lie beyond the fringe, if the tails are a Cauchy's."""
        weights = self.weights
        return float(
            weights[self.fringe].sum() * (1 + BEND * self.chart.rates.max() / self.step)
            + weights[self.at_cliff].sum()
        )

    def profile(self) -> Profile:
        """The marginal of the chart's first coordinate, by a spline through its log."""
        first = self.cells[:, 0]
        logs = log_sums(self.log_weights, first - first.min(), np.ptp(first) + 1) - self.log_total
        t = self.step * (np.arange(first.min(), first.max() + 1) + self.shift[0])
        kept = np.flatnonzero(logs > -40)
        t, logs = t[kept[0] : kept[-1] + 1], logs[kept[0] : kept[-1] + 1]
        # A gentle power of the density is as smooth as its log, and stays level over empty gaps.
        roots = np.exp(logs / 32)
        spline, rougher = (
            interpolate.make_interp_spline(t, roots, min(k, len(t) - 1)) for k in (7, 5)
        )
        middles = t[:-1] + self.step / 2
        error = float(np.abs(np.cumsum(spline(middles) ** 32 - rougher(middles) ** 32)).max())
        error += abs(float((spline(middles) ** 32).sum()) - 1)
        chart = self.chart
        return Profile(
            t,
            lambda at: 32 * np.log(np.maximum(spline(at), 1e-9)),
            lambda at: chart.origin[0] + chart.shear[0, 0] * chart.axes[0].backward(at),
            error,
        )


class _Keys:
    """Cells packed into one integer each, so that sets of them can be sorted and searched."""

    def __init__(self, size: int) -> None:
        self.bits = min(62 // size, 24)
        self.half = 1 << (self.bits - 1)
        self.units = 1 << (self.bits * np.arange(size))

    def pack(self, cells: Array) -> Array:
        return (cells.astype(np.int64) + self.half) @ self.units

    def unpack(self, keys: Array) -> Array:
        return (
            keys[:, None] >> self.bits * np.arange(len(self.units)) & 2 * self.half - 1
        ) - self.half


def _sorted_set(keys: Array) -> Array:
    keys = np.sort(keys, axis=None)
    return keys[np.append(True, keys[1:] != keys[:-1])] if len(keys) else keys


def _holds(keys: Array, wanted: Array) -> Array:
    if not len(keys):
        return np.zeros(len(wanted), bool)
    return keys[np.searchsorted(keys, wanted).clip(max=len(keys) - 1)] == wanted


class _Visited:
    """A growing set of keys. New ones wait in a small array, so that adding them costs little."""

    def __init__(self) -> None:
        self._old = self._new = np.zeros(0, np.int64)

    def add(self, keys: Array) -> None:
        self._new = np.sort(np.concatenate([self._new, keys]), kind="stable")
        if len(self._new) > len(self._old) / 8 + 2000:
            self._old = np.sort(np.concatenate([self._old, self._new]), kind="stable")
            self._new = self._new[:0]

    def without(self, keys: Array) -> Array:
        keys = keys[~_holds(self._old, keys)]
        return keys[~_holds(self._new, keys)]


def spread(
    integrand: Integrand,
    chart: Chart,
    step: float,
    shift: Array,
    seeds: Array,
    neglect: float,
    budget: Budget,
) -> Lattice:
    """Grow from the nodes nearest `seeds`, given in t, until the fringe holds under `neglect`."""
    size = integrand.size
    packing = _Keys(size)
    cells = np.rint(seeds / step - shift)
    fresh = _sorted_set(packing.pack(cells[(np.abs(cells) < packing.half - 100).all(axis=1)]))
    if not len(fresh):
        raise Unconfirmed("the modes lie too many cells apart for the lattice")
    node_seconds = integrand.cost + NODE_SECONDS * size
    known, batches = _Visited(), []
    resting: list[tuple[Array, Array]] = []
    total, cut, allowed = -math.inf, math.log(neglect / 30), neglect * min(step, 1)
    while True:
        if len(fresh):
            budget.spend(ROUND_SECONDS + len(fresh) * node_seconds)
            cells = packing.unpack(fresh)
            with np.errstate(all="ignore"):
                points, log_cells = _nodes(chart, step, shift, cells)
                logs = integrand.log_density(points) + log_cells + size * math.log(step)
            logs = np.where(logs < np.inf, logs, -np.inf)
            batches.append((fresh, points, logs))
            known.add(fresh)
            total = float(np.logaddexp(total, log_sum(logs)))
            if total == -math.inf:
                raise Unconfirmed("the mass is too thin for the lattice to find")
            _require_within_reach(points, cells, logs - total, neglect, packing, chart)
            candidates = fresh
        else:
            # All above the cut has been grown from. Lower it, if what lies below adds up to much.
            candidates, logs = (np.concatenate(each) for each in zip(*resting, strict=True))
            ranked = np.sort(logs) - total
            below = np.cumsum(np.exp(ranked))
            if not len(below) or below[-1] <= allowed:
                break
            cut, resting = min(cut, ranked[np.searchsorted(below, allowed / 4)]) - 1e-9, []
        grows = logs > total + cut
        resting.append((candidates[~grows], logs[~grows]))
        # While a round costs more than its nodes, take several steps in each.
        stride = int(np.clip(ROUND_SECONDS / node_seconds / (2 * size * grows.sum() + 1), 1, 24))
        steps = np.append(-np.arange(1, stride + 1), np.arange(1, stride + 1))
        fresh = known.without(
            _sorted_set(np.outer(steps, packing.units).reshape(-1, 1) + candidates[grows])
        )
    open_keys = candidates
    keys, points, logs = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    void = np.isinf(logs)
    cliffs = void.copy()
    if void.any():
        cliffs[void] = ~integrand.may_end(points[void])

    def beside(marked: Array) -> Array:
        rim = _sorted_set(keys[marked, None] + np.append(packing.units, -packing.units))
        return _holds(rim, keys) & ~void

    marks = _holds(np.sort(open_keys), keys), beside(void & ~cliffs), beside(cliffs)
    return Lattice(points, logs, total, chart, step, shift, packing.unpack(keys), *marks)


def _nodes(chart: Chart, step: float, shift: Array, cells: Array) -> tuple[Array, Array]:
    """As `chart.to_points`, with each axis worked out once for each of its distinct values."""
    z, log_cells = np.empty(cells.shape), np.full(len(cells), chart.log_volume)
    for k, axis in enumerate(chart.axes):
        first = cells[:, k].min()
        places = cells[:, k] - first
        values = axis.backward(step * (np.arange(first, first + places.max() + 1) + shift[k]))
        z[:, k] = values[places]
        log_cells -= np.log(axis.slope(values))[places]
    return chart.placed(z), log_cells


def _require_within_reach(
    points: Array, cells: Array, shares: Array, neglect: float, packing: _Keys, chart: Chart
) -> None:
    if np.abs(points).max() < FARTHEST and np.abs(cells).max() < packing.half - 50:
        return
    far = ~(np.abs(points).max(axis=1) < FARTHEST)
    outside = far | (np.abs(cells).max(axis=1) >= packing.half - 50)
    row = int(np.argmax(np.where(outside, shares, -np.inf)))
    if outside[row] and shares[row] > math.log(neglect) - 12:
        if not far[row]:
            raise Unconfirmed("the mass spreads over too many cells of the lattice")
        direction = points[row] - chart.placed(np.zeros((1, len(chart.axes))))[0]
        raise Unbounded(points[row], direction, certain=shares[row] > -12)
