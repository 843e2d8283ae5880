"""Cholesky factors and solves for stacks of matrices, in which one bad matrix spoils no other."""

import numpy as np

from bayescheck.core.arrays import Array


def cholesky_or_nan(matrices: Array) -> Array:
    """Lower factors of (..., n, n) matrices; NaN for each that is not positive definite."""
    stack = matrices.reshape(-1, *matrices.shape[-2:]) if matrices.size else matrices
    try:
        return np.linalg.cholesky(stack).reshape(matrices.shape)
    except np.linalg.LinAlgError:
        if len(stack) == 1:
            return np.full(matrices.shape, np.nan)
    parts = np.array_split(stack, min(len(stack), 16))
    return np.concatenate([cholesky_or_nan(part) for part in parts]).reshape(matrices.shape)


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
