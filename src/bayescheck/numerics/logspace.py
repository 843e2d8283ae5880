"""Sums of numbers that are held as logs."""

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


def resampled(weights: Array, count: int) -> tuple[Array, Array]:
    """Rows spread evenly over the weight, and the share of it that each stands for."""
    levels = (np.arange(count) + 0.5) / count * weights.sum()
    rows = np.searchsorted(np.cumsum(weights), levels).clip(max=len(weights) - 1)
    rows, repeats = np.unique(rows, return_counts=True)
    return rows, repeats / count
