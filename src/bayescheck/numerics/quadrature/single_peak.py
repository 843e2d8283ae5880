"""The integral of one smooth peak on a line, in a few batches. None for any other shape."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.interpolate import CubicSpline

from bayescheck.core.arrays import Array, LogDensity

DEPTH = 45.0
"""How far below the peak, in logs, the rule reaches."""
FEWEST_NODES, MOST_NODES = 256, 2**14
MOST_ROUNDS = 10
AGREEMENT = 1e-10
SLIGHT = 1e-9


@dataclass(frozen=True)
class SinglePeakRule:
    """A trapezoidal rule. `outer` and `log_outer` place and bound the mass that it leaves out."""

    nodes: Array
    weights: Array
    log_total: float
    error: float
    outer: Array
    log_outer: Array

    def moments(self, values: Array, outer_values: Array) -> Array | None:
        """The mean and sd of a function, unless it is rough or its tails could change them."""
        mean = self.weights @ values
        variance = self.weights @ (values - mean) ** 2
        z, far = ((each - mean) / np.sqrt(variance) for each in (values, outer_values))
        coarse = 2 * self.weights[::2]
        gap = abs(coarse @ z[::2]) + abs(coarse @ z[::2] ** 2 - 1)
        left_out = np.exp(self.log_outer + 2 * np.log(np.abs(far))).sum()
        return np.array([mean, np.sqrt(variance)]) if gap + left_out < 1e-6 else None

    def quantiles(self, levels: list[float]) -> Array:
        places = np.arange(len(self.nodes))
        cdf = CubicSpline(places, self.weights).antiderivative()
        at = np.interp(levels, np.cumsum(self.weights), places + 0.5)
        for _ in range(3):
            at -= (cdf(at) - levels) / cdf(at, 1)
        return np.interp(at, places, self.nodes)


def single_peak_rule(
    log_density: LogDensity, scan: Array, rounding: Callable[[Array], float]
) -> SinglePeakRule | None:
    """`scan` is sorted, reaches far into both tails, and is fine enough to show a second peak."""
    heights = log_density(scan[:, None])
    if not _one_peak(heights):
        return None
    nodes, values, count = scan, heights, FEWEST_NODES
    for _ in range(MOST_ROUNDS):
        high = np.flatnonzero(values > values.max() - DEPTH)
        if high[0] == 0 or high[-1] == len(nodes) - 1 or count > MOST_NODES:
            return None
        nodes = np.linspace(nodes[high[0] - 1], nodes[high[-1] + 1], count + 1)
        values = log_density(nodes[:, None])
        if not _one_peak(values):
            return None
        shares = np.exp(values - values.max())
        if np.count_nonzero(shares > np.exp(-DEPTH)) < count / 2:
            continue
        gap = abs(2 * shares[::2].sum() / shares.sum() - 1)
        floor = float(rounding(nodes[values.argmax(), None]))
        if gap <= max(AGREEMENT, floor):
            return _confirmed(nodes, values, gap + floor, scan, heights)
        count *= 4
    return None


def _one_peak(heights: Array) -> bool:
    top = int(heights.argmax())
    if not np.isfinite(heights[top]):
        return False
    sides = (heights[top::-1], heights[top:])
    return all((side[1:] <= side[:-1] + SLIGHT).all() for side in sides)


def _confirmed(
    nodes: Array, values: Array, error: float, scan: Array, heights: Array
) -> SinglePeakRule | None:
    shares, step = np.exp(values - values.max()), (nodes[-1] - nodes[0]) / (len(nodes) - 1)
    weights = shares / shares.sum()
    log_total = float(values.max() + np.log(shares.sum() * step))
    # The density falls away from the peak, so each gap holds at most its inner end's height.
    left, right = scan < nodes[0], scan > nodes[-1]
    outer = np.concatenate([scan[left], scan[right]])
    widths = np.concatenate(
        [np.diff(scan[left], append=nodes[0]), np.diff(scan[right], prepend=nodes[-1])]
    )
    inner = np.concatenate(
        [np.append(heights[left], values[0])[1:], np.append(values[-1], heights[right])[:-1]]
    )
    log_outer = inner + np.log(widths) - log_total
    # A wall that cuts the density off shows as weight on the last nodes before it.
    ends = weights[np.flatnonzero(np.isfinite(values))[[0, -1]]].sum()
    error += ends + np.spacing(np.abs(nodes).max()) / (step * shares.sum())
    missing = np.exp(log_outer).sum()
    if max(ends, missing) > AGREEMENT:
        return None
    matters = log_outer > -1500
    return SinglePeakRule(
        nodes, weights, log_total, error + missing, outer[matters], log_outer[matters]
    )
