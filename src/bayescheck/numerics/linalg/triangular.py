"""Cholesky factors and solves for stacks of matrices, in which one bad matrix spoils no other."""

import numpy as np

from bayescheck.core.arrays import Array

# LAPACK stops at the first bad matrix. Up to this size, NumPy does the whole stack sooner.
LARGEST_BY_COLUMNS = 16


def cholesky_or_nan(matrices: Array) -> Array:
    """Lower factors of (..., n, n) matrices; NaN for each that is not positive definite."""
    stack = matrices.reshape(-1, *matrices.shape[-2:]) if matrices.size else matrices
    try:
        return np.linalg.cholesky(stack).reshape(matrices.shape)
    except np.linalg.LinAlgError:
        if len(stack) == 1:
            return np.full(matrices.shape, np.nan)
    if stack.shape[-1] <= LARGEST_BY_COLUMNS:
        return _by_columns(stack).reshape(matrices.shape)
    parts = np.array_split(stack, min(len(stack), 16))
    return np.concatenate([cholesky_or_nan(part) for part in parts]).reshape(matrices.shape)


def _by_columns(stack: Array) -> Array:
    factors = np.zeros(stack.shape)
    with np.errstate(all="ignore"):
        for k in range(stack.shape[-1]):
            column = stack[:, k:, k] - (factors[:, k:, :k] * factors[:, k, None, :k]).sum(axis=-1)
            factors[:, k:, k] = column / np.sqrt(column[:, :1])
    factors[np.isnan(factors).any(axis=(1, 2))] = np.nan
    return factors


def solve_lower(factors: Array, right: Array) -> Array:
    """Forward substitution of (..., n, k) in (..., n, n), a row at a time for the whole stack."""
    batch = np.broadcast_shapes(factors.shape[:-2], right.shape[:-2])
    solved = np.empty((*batch, *right.shape[-2:]))
    for row in range(factors.shape[-1]):
        known = (factors[..., row : row + 1, :row] @ solved[..., :row, :])[..., 0, :]
        solved[..., row, :] = (right[..., row, :] - known) / factors[..., row, row, None]
    return solved


def solve_lower_transposed(factors: Array, right: Array) -> Array:
    """Back substitution in the transposes of lower `factors`."""
    flipped = factors.swapaxes(-1, -2)[..., ::-1, ::-1]
    return solve_lower(flipped, right[..., ::-1, :])[..., ::-1, :]
