"""Sums of numbers that are held as logs, and choices by weight."""

import numpy as np

from bayescheck.core.arrays import Array

_HUGE = float(np.finfo(float).max)


def log_sum(logs: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """As SciPy's `logsumexp`, at a fraction of its time: no signs, weights or complex numbers."""
    peak = np.minimum(np.max(logs, axis, keepdims=True, initial=-_HUGE), _HUGE)
    with np.errstate(divide="ignore", over="ignore"):
        return np.log(np.exp(logs - peak).sum(axis)) + peak.squeeze(axis)


def log_sums(logs: Array, groups: Array, count: int) -> Array:
    """The `log_sum` of each of `count` groups; `groups` has the group of each entry."""
    peaks = np.full(count, -_HUGE)
    np.maximum.at(peaks, groups, logs)
    with np.errstate(divide="ignore", over="ignore"):
        return np.log(np.bincount(groups, np.exp(logs - peaks[groups]), count)) + peaks


def normalised(logs: Array) -> Array:
    """Weights that add up to one."""
    return np.exp(logs - log_sum(logs))


def resample(log_weights: Array, count: int, rng: np.random.Generator) -> Array:
    """The rows that systematic resampling keeps, in order."""
    return _at_even_steps(normalised(log_weights), count, rng.random())


def representatives(weights: Array, count: int) -> tuple[Array, Array]:
    """Rows spread evenly over the weight, and the share of it that each stands for."""
    rows, repeats = np.unique(_at_even_steps(weights, count, 0.5), return_counts=True)
    return rows, repeats / count


def _at_even_steps(weights: Array, count: int, offset: float) -> Array:
    totals = np.cumsum(weights)
    return np.searchsorted(totals, (np.arange(count) + offset) / count * totals[-1])
